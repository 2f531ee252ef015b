/**
 * The card table. It displays what Python gives it, and knows no rule of the game.
 * Text enters the page only as text nodes, so a name or a reply is never markup.
 *
 * @typedef {string | null} Card - such as "10♥"; null if it is hidden
 * @typedef {{seat: number, card: string, isDiscard: boolean, captured: string[],
 *   victim: number | null}} Move
 * @typedef {{hands: Card[][], table: string[], tops: Card[], scores: string[], stockSize: number,
 *   player: number | null, winners: number[], story: string, status: string, move: Move | null}} Frame
 * @typedef {{title: string, header: string[], rows: string[][]}} Table
 * @typedef {{shares: Record<string, number>, table: Table, regret?: number, reply?: string | null,
 *   beliefs?: Record<number, [string, number][]>}} Note
 * @typedef {{names: string[], partners: (number | null)[], canChooseSeat: boolean, turn: number,
 *   seat: number | null, frames: Frame[], method?: string, notes?: Record<number, Note>}} Game
 * @typedef {{name: string, tables: Table[], plots: [string, string][],
 *   decisions: {text: string, deal: string, types: string[], game: Game}[]}} Report
 * @typedef {Node | string | false | null | undefined} Child
 */

/** @type {Record<string, string[]>} The name and the outline of each suit, centered on 0. */
const SUITS = {
  "♣": ["clubs", "M0-1A2.4 2.4 0 1 1 .1-1A2.4 2.4 0 1 1 .6 2L1.6 5H-1.6L-.6 2A2.4 2.4 0 1 1 0-1"],
  "♦": ["diamonds", "M0-5.4Q1.8-2.4 4.2 0Q1.8 2.4 0 5.4Q-1.8 2.4-4.2 0Q-1.8-2.4 0-5.4"],
  "♥": ["hearts", "M0 5C-2 2-5 0-5-2.4A2.5 2.5 0 0 1 0-2.4A2.5 2.5 0 0 1 5-2.4C5 0 2 2 0 5"],
  "♠": [
    "spades",
    "M0-5C2-2.5 4.6-1 4.6 1.2A2.1 2.1 0 0 1 .6 2L1.6 5H-1.6L-.6 2A2.1 2.1 0 0 1-4.6 1.2C-4.6-1-2-2.5 0-5",
  ],
};
/** @type {Record<string, number[][]>} The y of each pip in the side columns, and in the middle. */
const PIPS = {
  2: [[], [-26, 26]],
  3: [[], [-26, 0, 26]],
  4: [[-26, 26], []],
  5: [[-26, 26], [0]],
  6: [[-26, 0, 26], []],
  7: [[-26, 0, 26], [-13]],
  8: [
    [-26, 0, 26],
    [-13, 13],
  ],
  9: [[-26, -9, 9, 26], [0]],
  10: [
    [-26, -9, 9, 26],
    [-17, 17],
  ],
  A: [[], [0]],
};
/** @type {Record<string, string>} */
const CROWNS = {
  J: "M-7-21Q-8-28 2-27L9-31L7-21Z",
  Q: "M-6-21L-8-27Q-3-25 0-30Q3-25 8-27L6-21Z",
  K: "M-6-21L-8-31L-4-26L0-32L4-26L8-31L6-21Z",
};
const PAUSE_MILLISECONDS = 450;
const SLIDE_MILLISECONDS = matchMedia("(prefers-reduced-motion)").matches ? 0 : 380;
const SVG_TAGS = ["svg", "g", "path", "text", "polyline", "circle"];

/**
 * Create an element. A function is an event listener, and a false attribute is omitted.
 * @type {(tag: string, attributes?: Record<string, unknown>, ...children: Child[]) => HTMLElement}
 */
function h(tag, attributes = {}, ...children) {
  const namespace = SVG_TAGS.includes(tag) ? "2000/svg" : "1999/xhtml";
  const element = /** @type {HTMLElement} */ (
    document.createElementNS(`http://www.w3.org/${namespace}`, tag)
  );
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, () => value(element));
    else if (value !== false) element.setAttribute(name, String(value));
  }
  return fill(element, ...children);
}

/** @type {(element: HTMLElement, ...children: Child[]) => HTMLElement} */
function fill(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
  return element;
}

/** @type {(value?: number) => string} */
const formatPercent = (value) => (value === undefined ? "" : `${(100 * value).toFixed(1)}%`);
/** @type {(card: string) => string} */
const getRank = (card) => card.slice(0, -1);
/** @type {(card: Card) => string} */
const formatCard = (card) =>
  card ? `${getRank(card)} of ${SUITS[card.slice(-1)][0]}` : "hidden card";
/** @type {(milliseconds: number) => Promise<void>} */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
/** @type {(text: string, click: () => unknown, attributes?: object) => HTMLElement} */
const createButton = (text, click, attributes) => h("button", { click, ...attributes }, text);

/** @type {(label: string, classes: string, ...children: Child[]) => HTMLElement} */
const createGroup = (label, classes, ...children) =>
  h("div", { class: classes, role: "group", "aria-label": label }, ...children);
/** @type {(caption: string, ...children: Child[]) => HTMLElement} */
const createFigure = (caption, ...children) =>
  h("figure", {}, h("figcaption", {}, caption), ...children);
/** @type {(label: string) => object} */
const describeImage = (label) => ({ role: "img", "aria-label": label });

/** @type {(label: string, options: string[], index: number, onChange: (index: number) => void) => HTMLElement} */
function createSelect(label, options, index, onChange) {
  const items = options.map((text, i) => h("option", { selected: i === index }, text));
  const change = (/** @type {HTMLSelectElement} */ select) => onChange(select.selectedIndex);
  return h("label", {}, `${label} `, h("select", { change }, ...items));
}

/** @type {(table: Table) => HTMLElement} */
function createTable({ title, header, rows }) {
  const lines = [header, ...rows].map((row, i) =>
    h("tr", {}, ...row.map((x) => h(i ? "td" : "th", {}, x))),
  );
  return h("div", { class: "scroll" }, h("table", {}, h("caption", {}, title), ...lines));
}

/** @type {(card: Card) => HTMLElement} */
function createCard(card) {
  const attributes = { ...describeImage(formatCard(card)), viewBox: "-32 -45 64 90" };
  if (!card) return h("svg", { ...attributes, class: "card back" });
  const [rank, [suit, d]] = [getRank(card), SUITS[card.slice(-1)]];
  /** @type {(x: number, y: number, size: number) => HTMLElement} */
  const createPip = (x, y, size) =>
    h("path", { d, transform: `translate(${x} ${y}) scale(${size} ${y > 0 ? -size : size})` });
  const [sides, middle] = PIPS[rank] ?? [[], []];
  const pips = [
    ...sides.flatMap((y) => [createPip(-10, y, 1.15), createPip(10, y, 1.15)]),
    ...middle.map((y) => createPip(0, y, rank === "A" ? 3 : 1.15)),
  ];
  const halves = [0, 180].map((angle) => {
    const figure =
      rank in CROWNS
        ? [
            h("path", { class: "panel", d: "M-16 0V-35H16V0" }),
            h("path", { d: "M-15 0Q-14-11-5-11L0-4L5-11Q14-11 15 0Z" }),
            h("path", {
              class: "face",
              d: "M-6-21V-16A6 6 0 0 0 6-16V-21ZM-3-17h1m4 0h1M-1.5-13h3",
            }),
            h("path", { class: "crown", d: CROWNS[rank] }),
          ]
        : [];
    const index = [h("text", { x: -24, y: -30 }, rank), createPip(-24, -22, 0.9)];
    return h("g", { transform: `rotate(${angle})` }, ...figure, ...index);
  });
  return h("svg", { ...attributes, class: `card ${suit}`, "data-card": card }, ...pips, ...halves);
}

/** @type {(cards: (Element | null)[], target: Element | null) => Promise<unknown>} */
function slideCards(cards, target) {
  const end = target?.getBoundingClientRect();
  const animations = cards.map((card) => {
    if (!card || !end) return null;
    const start = card.getBoundingClientRect();
    const transform = `translate(${end.x - start.x + 8}px, ${end.y - start.y + 8}px)`;
    card.classList.add("moving");
    const timing = { duration: SLIDE_MILLISECONDS, easing: "ease-in-out" };
    return card.animate({ transform }, { ...timing, fill: "forwards", composite: "add" }).finished;
  });
  return Promise.all(animations);
}

/** @type {(game: Game, note: Note) => Child[]} */
function createNote({ names }, { table, beliefs = {}, reply }) {
  const charts = Object.entries(beliefs).map(([seat, ranks]) => {
    const bars = ranks.map(([rank, value]) => {
      const title = `${rank}: ${formatPercent(value)}`;
      return h("span", { ...describeImage(title), title, style: `--value: ${value}` }, rank);
    });
    const caption = `Probability that ${names[+seat]} holds each rank, 0 to 100%`;
    return createFigure(caption, h("div", { class: "bars" }, ...bars));
  });
  const text = reply && createFigure("The agent's reply", h("pre", { tabindex: 0 }, reply));
  return [createTable(table), ...charts, text];
}

/** Each seat's line joins the win shares of its moves. @type {(game: Game) => HTMLElement} */
function createGraph({ frames, names, turn, notes = {} }) {
  const getX = (/** @type {number} */ index) => 4 + (292 * index) / (frames.length - 1);
  const lines = names.map((_, seat) => {
    const turns = Object.keys(notes)
      .map(Number)
      .filter((index) => frames[index].player === seat);
    const points = turns.map((index) => {
      const { shares, regret } = notes[index];
      const share = shares[getRank(frames[index + 1].move?.card ?? "")];
      return { cx: getX(index), cy: 86 - 82 * share, r: regret ? 3.5 : 0 };
    });
    const line = h("polyline", { points: points.map(({ cx, cy }) => `${cx},${cy}`).join(" ") });
    return h("g", { class: `color-${seat}` }, line, ...points.map((point) => h("circle", point)));
  });
  const axes = h("path", { d: `M0 45H300M${getX(turn)} 0V90` });
  const attributes = { ...describeImage("Graph of the win shares"), viewBox: "0 0 300 90" };
  const graph = h("svg", { ...attributes, class: "graph" }, axes, ...lines);
  const legend = names.map((name, seat) => h("span", { class: `color-${seat}` }, `— ${name} `));
  return createFigure("Win share by move, 0 to 100%", graph, ...legend);
}

/** A game's board, controls, moves and review. */
class Viewer {
  board = h("section", { class: "board", "aria-label": "Card table", tabindex: -1 });
  earlierMoves = h("p", { class: "earlier" });
  status = h("p", { class: "status", role: "status" });
  seatChoice = h("span");
  mistakes = h("nav", { "aria-label": "Mistakes" });
  panel = h("div", { class: "review" });
  moveList = h("ol", { class: "moves", "aria-label": "Moves" });
  autoplay = createButton("Autoplay", () => this.toggleAutoplay(), { "aria-pressed": "false" });
  /** @type {((card: string) => void) | null} If it is set, the person can play a card. */
  onPlay = null;
  /** In a live game, what the current player is doing. */
  activity = "";
  /** Counts the renders, so that an animation or autoplay can tell that it was superseded. */
  renderCount = 0;
  autoplayCount = 0;

  /** @param {HTMLElement} root @param {Game} game */
  constructor(root, game) {
    this.game = game;
    /** @type {[string, string, string, () => unknown][]} */
    const controls = [
      ["Home", "First move", "«", () => this.show(0)],
      ["ArrowLeft", "Previous move", "‹", () => this.show(this.game.turn - 1)],
      ["ArrowRight", "Next move", "›", () => this.stepForward()],
      ["End", "Last move", "»", () => this.show(Infinity)],
    ];
    addEventListener("keydown", (event) => {
      const { key, target } = event;
      const action = controls.find(([name]) => name === key)?.[3];
      if (!action || event.altKey || event.metaKey || !(target instanceof Element)) return;
      // Outside the viewer, Home and End scroll the page.
      if (
        target.closest("select, pre, .scroll") ||
        !(key.startsWith("Arrow") || target.closest("main"))
      )
        return;
      event.preventDefault();
      action();
    });
    const buttons = controls.map(([, label, text, action]) =>
      createButton(text, action, { "aria-label": label }),
    );
    const bar = h("nav", { "aria-label": "Replay" }, ...buttons, this.autoplay, this.seatChoice);
    const table = h("div", {}, this.board, this.earlierMoves, this.status, bar);
    const side = h("aside", {}, this.mistakes, this.panel, this.moveList);
    root.append(h("main", { class: "viewer" }, table, side));
    this.load(game);
  }

  /** @param {Game} game */
  load(game, turn = game.turn) {
    this.game = { ...game };
    const { frames, names, notes } = game;
    const formatRegret = (/** @type {number} */ index) =>
      `−${formatPercent(notes?.[index].regret)}`;
    const items = frames.slice(1).map(({ story }, index) => {
      const isMistake = !!notes?.[index]?.regret;
      const text = isMistake ? `${story} Mistake: ${formatRegret(index)}` : story;
      const select = () => (notes ? this.showDecision(index) : this.show(index + 1));
      return h(
        "li",
        {},
        createButton(text, select, { class: isMistake && "mistake", tabindex: -1 }),
      );
    });
    const mistakes = Object.entries(notes ?? {})
      .filter(([, { regret }]) => regret)
      .sort(([, a], [, b]) => (b.regret ?? 0) - (a.regret ?? 0))
      .map(([index]) => {
        const text = `Move ${+index + 1}, ${names[frames[+index].player ?? 0]}: ${formatRegret(+index)}`;
        return createButton(text, () => this.showDecision(+index), { class: "mistake" });
      });
    fill(this.moveList, ...items);
    fill(this.mistakes, ...mistakes);
    this.selectSeat(game.seat, turn);
  }

  /** @param {number | null} seat @param {number} turn */
  selectSeat(seat, turn) {
    const { game } = this;
    const options = [...game.names.map((name, index) => `${name} (seat ${index})`), "spectator"];
    const select = createSelect("View", options, seat ?? game.names.length, (index) => {
      game.seat = index < game.names.length ? index : null;
      this.show(game.turn);
    });
    fill(this.seatChoice, game.canChooseSeat && select);
    game.seat = seat;
    this.show(turn);
  }

  /** Show the position before a move, with its player's hand. @param {number} turn */
  showDecision(turn) {
    const { seat, frames, canChooseSeat } = this.game;
    this.selectSeat(canChooseSeat && seat !== null ? frames[turn].player : seat, turn);
  }

  /** @param {number} turn */
  show(turn) {
    const { game, board, moveList } = this;
    const { frames, names, notes } = game;
    game.turn = Math.max(0, Math.min(turn, frames.length - 1));
    this.renderCount++;
    const [frame, hadFocus] = [frames[game.turn], board.contains(document.activeElement)];
    const [own, ...others] = names.map((_, i) =>
      this.createSeat(((game.seat ?? 0) + i) % names.length),
    );
    const stock = [
      frame.stockSize > 0 && createCard(null),
      h("small", {}, `Stock: ${frame.stockSize}`),
    ];
    const table = [...frame.table.map(createCard), h("span", { class: "card next" })];
    const center = [
      createGroup("Stock", "stack stock", ...stock),
      createGroup("Table", "cards table", ...table),
    ];
    fill(
      board,
      h("div", { class: "row" }, ...others),
      h("div", { class: "center" }, ...center),
      own,
    );
    if (hadFocus) board.focus({ preventScroll: true });

    const isPast = this.activity && game.turn < frames.length - 1;
    this.announce(game.turn, isPast ? "This is an earlier position: » returns to the game." : "");
    const note = this.getNote();
    const graph = Object.keys(notes ?? {}).length > 1 && createGraph(game);
    const method = notes && h("p", {}, `Win shares are from ${game.method}.`);
    fill(this.panel, method, graph, ...(note ? createNote(game, note) : []));
    // A review is about the next move, and a replay about the last.
    const current = notes ? game.turn : game.turn - 1;
    for (const [index, item] of [...moveList.querySelectorAll("li")].entries()) {
      item.ariaCurrent = String(index === current);
      if (index <= current) moveList.scrollTop = item.offsetTop - moveList.clientHeight / 2;
    }
  }

  /** Describe the move before `turn`, and the round's earlier ones. @param {number} turn */
  announce(turn, remark = "") {
    const { frames, names } = this.game;
    const earlier = frames.slice(Math.max(1, turn - names.length + 2), turn);
    fill(this.earlierMoves, earlier.map(({ story }) => story).join(" "));
    const [story, status] = [`${frames[turn].story} `, remark || frames[turn].status];
    // A screen reader would repeat a rewritten text.
    if (this.status.textContent !== story + status)
      fill(this.status, story, h("strong", {}, status));
  }

  getNote() {
    const { seat, frames, turn, notes } = this.game;
    return seat === null || seat === frames[turn].player ? notes?.[turn] : undefined;
  }

  /** @param {number} seat */
  createSeat(seat) {
    const { game, onPlay } = this;
    const { hands, tops, scores, player, winners } = game.frames[game.turn];
    const isLatest = game.turn === game.frames.length - 1;
    const shares = (player === seat && this.getNote()?.shares) || {};
    const hand = hands[seat].map((card) => {
      if (!card || (game.seat ?? seat) !== seat) return createCard(null);
      const share = shares[getRank(card)];
      const isBest = share === Math.max(...Object.values(shares));
      const children = [
        createCard(card),
        h("small", { class: isBest && "best" }, formatPercent(share)),
      ];
      if (!onPlay || player !== seat || !isLatest) return h("div", { class: "stack" }, ...children);
      const label = `Play ${formatCard(card)} ${formatPercent(share)}`.trim();
      return h(
        "button",
        { class: "stack", click: () => onPlay(card), "aria-label": label },
        ...children,
      );
    });
    const isPartner = game.seat !== null && game.partners[game.seat] === seat;
    const name = `${game.names[seat]}${isPartner ? " (partner)" : ""}`;
    const badge =
      player === seat
        ? (isLatest && this.activity) || "to play"
        : winners.includes(seat) && "winner";
    const top = tops[seat] ? createCard(tops[seat]) : h("span", { class: "card empty" });
    const parts = [
      h("header", {}, name, badge && h("b", {}, badge)),
      createGroup("Hand", "cards hand", ...hand),
      createGroup("Pile", "stack pile", top, h("strong", {}, scores[seat])),
    ];
    const element = createGroup(name, badge ? "seat active" : "seat", ...parts);
    element.dataset.seat = String(seat);
    return element;
  }

  /** Slide the card to what it captures, then all to the pile. Return false if it is interrupted. */
  async stepForward() {
    if (this.board.querySelector(".moving")) this.show(this.game.turn + 1);
    const { game, renderCount } = this;
    const move = game.frames[game.turn + 1]?.move;
    if (!move) return false;
    this.announce(game.turn + 1);
    const find = (/** @type {string} */ selector) => this.board.querySelector(selector);
    const findPile = (/** @type {unknown} */ seat) => find(`[data-seat="${seat}"] .pile .card`);
    const findCard = (/** @type {string} */ card) => find(`[data-card="${card}"]`);
    if (!findCard(move.card))
      find(`[data-seat="${move.seat}"] .hand .card`)?.replaceWith(createCard(move.card));
    const [card, pile] = [findCard(move.card), findPile(move.seat)];
    const taken = [...move.captured.map(findCard), findPile(move.victim)].filter(Boolean);
    for (const target of taken) target?.classList.add("taken");
    await slideCards([card], move.isDiscard ? find(".next") : (taken[0] ?? pile));
    if (taken.length)
      await sleep(SLIDE_MILLISECONDS).then(() => slideCards([...taken, card], pile));
    if (renderCount !== this.renderCount) return false;
    this.show(game.turn + 1);
    return true;
  }

  async toggleAutoplay() {
    const { autoplay, game } = this;
    const count = ++this.autoplayCount;
    let isPlaying = autoplay.ariaPressed !== "true";
    autoplay.ariaPressed = String(isPlaying);
    this.show(isPlaying && game.turn === game.frames.length - 1 ? 0 : game.turn);
    while (isPlaying) {
      const [hasMoved, renderCount] = [await this.stepForward(), this.renderCount];
      await sleep(PAUSE_MILLISECONDS);
      if (count !== this.autoplayCount) return;
      isPlaying = hasMoved && renderCount === this.renderCount;
      autoplay.ariaPressed = String(isPlaying);
    }
  }
}

/** @type {(root: HTMLElement, report: Report) => void} */
function showReport(root, { name, tables, plots, decisions }) {
  const summary = [
    ...tables.map(createTable),
    ...plots.map(([alt, src]) => h("img", { alt, src })),
  ];
  root.append(h("h1", {}, `Analysis of ${name}`), h("section", { class: "summary" }, ...summary));
  root.append(h("h2", {}, decisions.length ? "The worst decisions" : "No decision is listed"));
  if (!decisions.length) return;
  const [list, count] = [h("ol", { class: "moves decisions" }), h("output")];
  const filters = h("nav", { "aria-label": "Filters" });
  root.append(filters, list);
  const viewer = new Viewer(root, decisions[0].game);
  const items = decisions.map(({ text, game }, index) => {
    const select = () => {
      for (const [other, item] of items.entries()) item.ariaCurrent = String(other === index);
      viewer.load(game);
      filters.scrollIntoView();
    };
    return h(
      "li",
      { value: index + 1, "aria-current": String(!index) },
      createButton(text, select),
    );
  });
  const chosen = ["all", "all"];
  const applyFilters = () => {
    const tags = decisions.map(({ deal, types }) => ["all", deal, ...types]);
    fill(list, ...items.filter((_, index) => chosen.every((tag) => tags[index].includes(tag))));
    fill(count, `${list.children.length} of ${decisions.length}`);
  };
  const groups = [decisions.map(({ deal }) => deal), decisions.flatMap(({ types }) => types)];
  const selects = ["Deal", "Position"].map((label, index) => {
    const options = [
      "all",
      ...new Set(groups[index].sort(new Intl.Collator("en", { numeric: true }).compare)),
    ];
    return createSelect(label, options, 0, (option) => {
      chosen[index] = options[option];
      applyFilters();
    });
  });
  fill(filters, ...selects, count);
  applyFilters();
}

/** Play the server's game. @type {(root: HTMLElement, rules: string) => Promise<void>} */
async function playLive(root, rules) {
  const [actions, alert] = [h("nav", { "aria-label": "Game" }), h("p", { role: "alert" })];
  const title = h("header", {}, h("h1", {}, "Steal Pile"), actions);
  root.append(title, h("details", {}, h("summary", {}, "Rules"), rules), alert);
  const fetchState = async () => (await fetch("state")).json();
  /** @type {{version: string, game: Game}} */
  let state = await fetchState();
  const viewer = new Viewer(root, state.game);
  const getPlayer = () => state.game.frames[state.game.turn].player;
  const isOpponentsTurn = () => ![null, state.game.seat].includes(getPlayer());

  /** Return whether the game can continue. @param {string} action @param {string} [card] */
  async function send(action, card) {
    const { turn } = state.game;
    const body = JSON.stringify({ version: state.version, card });
    const request = fetch(action, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body,
    });
    const [response] = await Promise.all([
      request,
      sleep(action === "opponent" ? PAUSE_MILLISECONDS : 0),
    ]);
    const reply = await response.json();
    state = response.ok ? reply : await fetchState();
    fill(alert, reply.error);
    if (state.game.turn === turn + 1) {
      viewer.activity = "";
      viewer.load(state.game, turn);
      await viewer.stepForward();
    }
    return response.status < 500;
  }

  /** @param {string} action @param {string} [card] */
  async function run(action, card) {
    if (action === "new" && getPlayer() !== null && !confirm("Discard this game?")) return;
    render(action);
    const canContinue = await send(action, card).catch(() => {
      fill(alert, "The server does not answer.");
      return false;
    });
    resume(action, canContinue);
  }

  /** @param {string} action - the one that has just ended @param {boolean} canContinue */
  function resume(action, canContinue) {
    if (canContinue && isOpponentsTurn()) return void run("opponent");
    render();
    // After a hint or a review, a second Enter must not play a card or discard the game.
    const firstCard = action !== "hint" && viewer.board.querySelector("button");
    const target = firstCard || actions.querySelector("button:enabled, a");
    const hasLostFocus = [document.body, viewer.board].some((x) => x === document.activeElement);
    if (hasLostFocus && target instanceof HTMLElement) target.focus({ preventScroll: true });
  }

  /** @param {string} [pending] - the action in progress, during which no other is offered */
  function render(pending) {
    const waiting = pending ? "thinking…" : "stopped";
    viewer.activity = getPlayer() === null ? "" : isOpponentsTurn() ? waiting : "your turn";
    viewer.onPlay = pending ? null : (card) => run("move", card);
    viewer.load(state.game);
    /** @type {(text: string, action: string, isAllowed?: boolean) => HTMLElement} */
    const offer = (text, action, isAllowed = true) =>
      createButton(pending === action ? `${text}…` : text, () => run(action), {
        disabled: !!pending || !isAllowed,
      });
    const download = h("a", { href: "game.json", download: "" }, "Download the record");
    const next = isOpponentsTurn() && !pending ? offer("Retry", "opponent") : offer("Hint", "hint");
    const offers =
      getPlayer() === null ? [offer("Review", "review", !state.game.notes), download] : [next];
    fill(actions, ...offers, offer("New game", "new"));
  }

  resume("load", true);
}

const { game, report, live } = JSON.parse(document.getElementById("data")?.textContent ?? "");
if (game) new Viewer(document.body, game);
if (report) showReport(document.body, report);
if (live) await playLive(document.body, live.rules);
