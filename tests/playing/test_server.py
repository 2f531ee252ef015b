"""The server of `steal-pile play --web`."""

import json
import os
import signal
from dataclasses import replace
from http.client import HTTPConnection
from threading import Thread, Timer, current_thread

import numpy as np
import psutil
import pytest

from helpers import PARTNERS
from steal_pile_agents.playing.server import create_app, serve
from steal_pile_agents.playing.session import GameSession
from steal_pile_env import Record, Rules

RULES = Rules(num_ranks=4, hand_size=3)


def failing_policy(observation, mask, rng):
    raise KeyError("secret")


class Client:
    def __init__(self, session):
        self.session, self.http = session, create_app(session).test_client()

    def get_state(self):
        return self.http.get("/state").json

    def post(self, action, **body):
        return self.http.post(f"/{action}", json={"version": self.get_state()["version"]} | body)

    def get_hand(self):
        return self.get_state()["game"]["frames"][-1]["hands"][self.session.seat]

    def play_move(self):
        if self.session.is_persons_turn:
            return self.post("move", card=self.get_hand()[0])
        return self.post("opponent")


def reshuffle_hidden_cards(record, seat, rng):
    dealt_cards = record.deck[: record.rules.get_deal_slice(len(record.moves)).stop]
    held = {card for hand in record.view(seat).hands for card in hand}
    visible = {*record.deck[: record.rules.table_size], *record.moves, *held} & {*dealt_cards}
    deck = np.array(record.deck)
    is_hidden = ~np.isin(deck, [*visible])
    deck[is_hidden] = rng.permutation(deck[is_hidden])
    return replace(record, deck=tuple(deck.tolist()))


@pytest.mark.parametrize("rules", [RULES, Rules(3, 4, 2)], ids=["solved", "sampled"])
def test_no_reply_depends_on_a_hidden_card(rules):
    client = Client(session := GameSession(rules, ["random"], seat=1, seed=0))
    rng, changed_count = np.random.default_rng(0), 0

    def read_replies(record):
        session.record, session.hint_rng = record, np.random.default_rng(0)
        replies = [client.http.get(path) for path in ("/", "/state", "/game.json")]
        replies += [client.post("hint"), client.post("review"), client.post("move", card="A")]
        return [(reply.status, reply.data) for reply in replies]

    while not session.is_over:
        original = session.record
        reshuffled = reshuffle_hidden_cards(original, session.seat, rng)
        changed_count += reshuffled != original
        assert read_replies(reshuffled) == read_replies(original)
        assert client.play_move().json == client.get_state()
    assert changed_count > rules.num_moves / 2


def test_finished_game_has_a_record_a_review_and_a_successor(tmp_path):
    client = Client(session := GameSession(RULES, ["greedy"], seed=0))
    while not session.is_over:
        client.play_move()
    (tmp_path / "game.json").write_bytes(client.http.get("/game.json").data)
    assert Record.load(tmp_path / "game.json") == (finished := session.record)
    assert client.post("review").json["game"]["notes"] == client.get_state()["game"]["notes"] != {}
    game = client.post("new").json["game"]
    assert session.record.deck != finished.deck and "notes" not in game
    assert set(game["frames"][0]["hands"][1 - session.seat]) == {None}


def test_invalid_request_is_an_error_that_changes_nothing():
    client = Client(session := GameSession(RULES, ["greedy"], seat=0, seed=0))
    stale_version, card = client.get_state()["version"], client.get_hand()[0]
    client.play_move()
    assert client.post("move", card=client.get_hand()[0]).status_code == 400  # out of turn
    client.play_move()
    state, record, http = client.get_state(), session.record, client.http
    valid = {"version": state["version"], "card": client.get_hand()[0]}
    replies = {
        "stale": (409, client.post("move", **valid | {"version": stale_version})),
        "already played": (400, client.post("move", card=card)),
        "two cards": (400, client.post("move", card=" ".join(client.get_hand()))),
        "not a string": (400, client.post("move", card=3)),
        "opponent": (400, client.post("opponent")),
        "unknown": (400, client.post("load", policy="mine.py:policy")),
        "oversized": (413, client.post("move", **valid, padding="x" * 2000)),
        "list": (409, http.post("/move", json=[valid])),
        "form": (415, http.post("/move", data=valid)),
        "origin": (403, http.post("/move", json=valid, headers={"Origin": "http://localhost:1"})),
        "host": (400, http.post("/move", json=valid, headers={"Host": "example.org"})),
        "host of a read": (400, http.get("/state", headers={"Host": "example.org"})),
        "file": (404, http.get("/static/server.py")),
    }
    for name, (expected, reply) in replies.items():
        assert (reply.status_code, [*reply.json]) == (expected, ["error"]), name
    assert (client.get_state(), session.record) == (state, record)
    assert [http.post("/move", json=valid).status_code for _ in range(2)] == [200, 409]


def test_opponents_error_is_logged_and_not_sent(caplog):
    reply = Client(GameSession(RULES, [f"{__file__}:failing_policy"], seat=1)).post("opponent")
    assert reply.status_code == 500 and "secret" in caplog.text and "secret" not in reply.text


def test_server_listens_on_loopback_and_plays_in_the_callers_thread():
    session, threads, results = GameSession(RULES, ["greedy"], seat=1), [], []

    def play_opponent():
        threads.append(current_thread())
        raise KeyboardInterrupt

    def send_requests(url):
        connection = HTTPConnection(url.removeprefix("http://"), timeout=10)
        connection.request("GET", "/state")
        body = json.dumps({"version": json.load(connection.getresponse())["version"]})
        sockets = psutil.Process().net_connections()
        results.append({x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN})
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/new", [body.encode() + b" " * 2000], headers)  # in chunks
        results.append(connection.getresponse().status)
        connection.close()
        connection.request("POST", "/opponent", body, headers)

    def start_client(url):
        Thread(target=send_requests, args=[url]).start()
        timeout.start()

    session.play_opponent = play_opponent
    timeout = Timer(30, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        serve(session, 0, start_client)
    timeout.cancel()
    assert (results, threads) == ([{"127.0.0.1"}, 411], [current_thread()])


@pytest.mark.parametrize("flags", [("--web", "--save", "a.json"), ("--port", 8000)])
def test_option_of_the_other_interface_is_an_error(cli, flags):
    assert "--web" in cli("play", *flags, exit_code=1)


def test_each_seat_has_the_opposite_one_as_its_partner():
    games = (Client(GameSession(x, ["greedy"])).get_state()["game"] for x in (PARTNERS, RULES))
    assert [game["partners"] for game in games] == [[2, 3, 0, 1], [None, None]]
