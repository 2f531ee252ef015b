"""An independent engine on Python lists, written from the rules, as a test oracle."""


class ReferenceEngine:
    def __init__(self, rules, deck):
        self.rules, self.num_players = rules, rules.num_players
        self.stock = [card // 4 for card in deck]
        self.table = [self.stock.pop(0) for _ in range(rules.table_size)]
        self.piles = [[] for _ in range(self.num_players)]
        self.seat, self.last_capturer = 0, None
        self.opening, self.moves = self.table[:], []
        self.deal_hands()

    def deal_hands(self):
        self.hands = [[] for _ in range(self.num_players)]
        for _ in range(self.rules.hand_size):
            if len(self.stock) >= self.num_players:
                for hand in self.hands:
                    hand.append(self.stock.pop(0))
        if self.hands[0]:
            self.played = [[] for _ in range(self.num_players)]
            self.passed = [set() for _ in range(self.num_players)]

    @property
    def done(self):
        return not any(self.hands)

    def compute_outcome(self, rank):
        """Return the captured table cards, the seats whose piles are stolen, and the gain."""
        captured = [card for card in self.table if card == rank]
        if self.rules.capture == "one":
            captured = captured[:1]
        matching_seats = [seat for seat, pile in enumerate(self.piles) if pile and pile[-1] == rank]
        robbed_seats = [seat for seat in matching_seats if seat != self.seat]
        joins_pile = (
            captured
            or robbed_seats
            or (self.rules.own_pile == "add" and self.seat in matching_seats)
        )
        stolen_count = sum(len(self.piles[seat]) for seat in robbed_seats)
        return captured, robbed_seats, len(captured) + stolen_count + bool(joins_pile)

    def step(self, rank):
        captured, robbed_seats, gain = self.compute_outcome(rank)
        better_ranks = {
            other for other in range(self.rules.num_ranks) if self.compute_outcome(other)[2] > gain
        }
        self.passed[self.seat] |= better_ranks
        self.played[self.seat].append(rank)
        self.moves.append((self.seat, rank))
        self.hands[self.seat].remove(rank)
        pile = self.piles[self.seat]
        for card in captured:
            self.table.remove(card)
            pile.append(card)
        for seat in robbed_seats:
            pile.extend(self.piles[seat])
            self.piles[seat] = []
        (pile if gain else self.table).append(rank)
        if captured or robbed_seats:
            self.last_capturer = self.seat
        self.seat = (self.seat + 1) % self.num_players
        if self.done:
            self.deal_hands()
        if self.done and self.rules.leftovers == "last_capturer" and self.last_capturer is not None:
            self.piles[self.last_capturer][:0] = self.table
            self.table = []

    def compute_win_shares(self):
        sizes = [len(pile) for pile in self.piles]
        if self.rules.teams == "partners":
            lead = sizes[0] + sizes[2] - sizes[1] - sizes[3]
            first_team_share = 1 if lead > 0 else 0 if lead < 0 else 0.5
            return [first_team_share, 1 - first_team_share] * 2
        return [(size == max(sizes)) / sizes.count(max(sizes)) for size in sizes]

    def count_remaining_moves(self):
        return sum(map(len, self.hands)) + len(self.stock) // self.num_players * self.num_players

    def get_fields(self, seat):
        """Return every observation and state field of `seat`, by name, as nested lists."""
        ranks = range(self.rules.num_ranks)
        seats = [(seat + offset) % self.num_players for offset in range(self.num_players)]
        face_up = self.table + [card for pile in self.piles for card in pile]
        return {
            "hand": [self.hands[seat].count(rank) for rank in ranks],
            "table": [self.table.count(rank) for rank in ranks],
            "seen": [face_up.count(rank) for rank in ranks],
            "tops": [[self.piles[s][-1:] == [rank] for s in seats] for rank in ranks],
            "played": [[self.played[s].count(rank) for s in seats] for rank in ranks],
            "passed": [[rank in self.passed[s] for s in seats] for rank in ranks],
            "pile_sizes": [len(self.piles[s]) for s in seats],
            "hand_sizes": [len(self.hands[s]) for s in seats],
            "last_capturer": [s == self.last_capturer for s in seats],
            "stock_size": len(self.stock),
            "seat": seat,
            "last_played": [[dict(self.moves).get(s) == rank for s in seats] for rank in ranks],
            "opening": [rank + 1 for rank in self.opening],
            "moves": [rank + 1 for _, rank in self.moves] + [0] * self.count_remaining_moves(),
            "hands": [[self.hands[s].count(rank) for s in seats] for rank in ranks],
            "stock": [0] * (4 * len(ranks) - len(self.stock)) + [rank + 1 for rank in self.stock],
        }
