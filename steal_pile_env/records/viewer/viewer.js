/**
 * The card table. It displays what Python gives it, and knows no rule of the game.
 * Text enters the page only as text nodes, so a name or a reply is never markup.
 *
 * @typedef {string | null} Card - such as "10♥"; null if it is hidden
 * @typedef {{seat: number, card: string, isDiscard: boolean, captured: string[],
 *   victim: number | null}} Move
 * @typedef {{hands: Card[][], table: string[], tops: Card[], pileSizes: number[], stockSize: number,
 *   player: number | null, winners: number[], story: string, status: string, move: Move | null}} Frame
 * @typedef {{moves: {rank: string, share: number, solution?: number, agent?: number}[],
 *   beliefs?: Record<number, [string, number][]>, regret?: number, reply?: string | null}} Note
 * @typedef {{names: string[], hasPartners: boolean, canChooseSeat: boolean, seat: number | null,
 *   turn: number, frames: Frame[], method?: string, notes?: Record<number, Note>}} Game
 * @typedef {{name: string, tables: {title: string, header: string[], rows: string[][]}[],
 *   plots: [string, string][], decisions: {deal: string, types: string[], game: Game}[]}} Report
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
const MOVE_MILLISECONDS = matchMedia("(prefers-reduced-motion)").matches ? 0 : 380;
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

/** @type {(label: string, options: string[], onChange: (index: number) => void, index?: number) => HTMLElement} */
function createSelect(label, options, onChange, index = 0) {
  const items = options.map((text, i) => h("option", { selected: i === index }, text));
  const change = (/** @type {HTMLSelectElement} */ select) => onChange(select.selectedIndex);
  return h("label", {}, `${label} `, h("select", { change }, ...items));
}

/** @type {(title: string, header: string[], rows: string[][]) => HTMLElement} */
function createTable(title, header, rows) {
  const lines = [header, ...rows].map((row, i) =>
    h("tr", {}, ...row.map((x) => h(i ? "td" : "th", {}, x))),
  );
  return h("div", { class: "scroll" }, h("table", {}, h("caption", {}, title), ...lines));
}

/** @type {(card: Card) => HTMLElement} */
function createCard(card) {
  const attributes = { role: "img", "aria-label": formatCard(card), viewBox: "-32 -45 64 90" };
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
    const timing = { duration: MOVE_MILLISECONDS, easing: "ease-in-out" };
    return card.animate({ transform }, { ...timing, fill: "forwards", composite: "add" }).finished;
  });
  return Promise.all(animations);
}

/** A game's board, controls, moves and review. */
class Viewer {
  board = h("section", { class: "board", "aria-label": "Card table" });
  status = h("p", { class: "status", role: "status" });
  seatChoice = h("span");
  panel = h("div", { class: "review" });
  moveList = h("ol", { class: "moves", "aria-label": "Moves" });
  autoplay = createButton("Autoplay", () => this.toggleAutoplay(), { "aria-pressed": false });
  /** @type {((card: string) => void) | null} If it is set, the person can play a card. */
  onPlay = null;
  isLive = false;
  /** Counts the renders, so that an animation or autoplay can tell that it was superseded. */
  renderCount = 0;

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
      const action = controls.find(([key]) => key === event.key)?.[3];
      if (!action || event.altKey || event.metaKey || event.target instanceof HTMLSelectElement)
        return;
      event.preventDefault();
      action();
    });
    const buttons = controls.map(([, label, text, action]) =>
      createButton(text, action, { "aria-label": label }),
    );
    const bar = h("nav", { "aria-label": "Replay" }, ...buttons, this.autoplay, this.seatChoice);
    const main = h("div", {}, this.board, this.status, bar);
    root.append(h("main", { class: "viewer" }, main, h("aside", {}, this.panel, this.moveList)));
    this.load(game);
  }

  /** @param {Game} game */
  load(game, turn = game.turn) {
    this.game = { ...game };
    const onChange = (/** @type {number} */ index) => {
      this.game.seat = index < game.names.length ? index : null;
      this.show(this.game.turn);
    };
    const options = [...game.names.map((name, seat) => `${name} (seat ${seat})`), "spectator"];
    const select = createSelect("View", options, onChange, game.seat ?? game.names.length);
    fill(this.seatChoice, game.canChooseSeat && select);
    const items = game.frames.slice(1).map(({ story }, index) => {
      const regret = game.notes?.[index]?.regret;
      const text = regret ? `${story} Mistake: −${formatPercent(regret)}` : story;
      return h(
        "li",
        {},
        createButton(text, () => this.show(index + 1), {
          class: !!regret && "mistake",
          tabindex: -1,
        }),
      );
    });
    fill(this.moveList, ...items);
    this.show(turn);
  }

  /** @param {number} turn */
  show(turn) {
    const { game, moveList } = this;
    game.turn = Math.max(0, Math.min(turn, game.frames.length - 1));
    this.renderCount++;
    const frame = game.frames[game.turn];
    const count = game.names.length;
    const [own, ...others] = game.names.map((_, i) =>
      this.createSeat(((game.seat ?? 0) + i) % count),
    );
    const stock = h(
      "div",
      { class: "stack stock" },
      frame.stockSize > 0 && createCard(null),
      h("small", {}, `Stock: ${frame.stockSize}`),
    );
    const table = h(
      "div",
      { class: "cards table", role: "group", "aria-label": "Table" },
      ...frame.table.map(createCard),
      h("span", { class: "card next" }),
    );
    fill(
      this.board,
      h("div", { class: "row" }, ...others),
      h("div", { class: "center" }, stock, table),
      own,
    );
    fill(this.status, `${frame.story} `, h("strong", {}, frame.status));
    fill(this.panel, ...(game.notes ? this.createReview(game.notes) : []));
    for (const [index, item] of [...moveList.querySelectorAll("li")].entries()) {
      item.ariaCurrent = String(index + 1 === game.turn);
      if (index + 1 === game.turn) moveList.scrollTop = item.offsetTop - moveList.clientHeight / 2;
    }
  }

  /** @param {number} seat */
  createSeat(seat) {
    const { game, onPlay } = this;
    const frame = game.frames[game.turn];
    const isVisible = game.seat === null || game.seat === seat;
    const [isCurrent, isLatest] = [frame.player === seat, game.turn === game.frames.length - 1];
    const moves = isCurrent && isVisible ? game.notes?.[game.turn]?.moves : undefined;
    const hand = frame.hands[seat].map((card) => {
      if (!card || !isVisible) return createCard(null);
      const share = formatPercent(moves?.find(({ rank }) => rank === getRank(card))?.share);
      const children = [createCard(card), share && h("small", {}, share)];
      const click = isCurrent && isLatest && onPlay && (() => onPlay(card));
      const label = `Play ${formatCard(card)} ${share}`.trim();
      return h(
        click ? "button" : "div",
        click ? { class: "stack", click, "aria-label": label } : { class: "stack" },
        ...children,
      );
    });
    const activity = this.isLive && isLatest ? (isVisible ? "your turn" : "thinking…") : "to play";
    const isPartner = game.hasPartners && game.seat !== null && seat === (game.seat + 2) % 4;
    const name = `${game.names[seat]}${isPartner ? " (partner)" : ""}`;
    const badge = isCurrent ? activity : frame.winners.includes(seat) && "winner";
    const top = frame.tops[seat];
    const pile = [
      top ? createCard(top) : h("span", { class: "card empty" }),
      h("small", {}, `Pile: ${frame.pileSizes[seat]}`),
    ];
    return h(
      "div",
      {
        class: `seat ${badge ? "active" : ""}`,
        role: "group",
        "aria-label": name,
        "data-seat": seat,
      },
      h("header", {}, h("span", {}, name), badge && h("b", {}, badge)),
      h("div", { class: "cards hand", role: "group", "aria-label": "Hand" }, ...hand),
      h("div", { class: "stack pile", role: "group", "aria-label": "Pile" }, ...pile),
    );
  }

  /** @param {Record<number, Note>} notes */
  createReview(notes) {
    const { game } = this;
    const player = game.frames[game.turn].player;
    const note = game.seat === null || game.seat === player ? notes[game.turn] : undefined;
    const mistakes = Object.entries(notes)
      .filter(([, { regret }]) => regret)
      .sort(([, a], [, b]) => (b.regret ?? 0) - (a.regret ?? 0))
      .map(([turn, { regret }]) =>
        createButton(
          `Move ${+turn + 1}: −${formatPercent(regret)}`,
          () => this.showDecision(+turn),
          { class: "mistake" },
        ),
      );
    return [
      h("p", {}, `Win shares are from ${game.method}.`),
      Object.keys(notes).length > 1 && this.createGraph(notes),
      h("nav", { "aria-label": "Mistakes" }, ...mistakes),
      ...(note ? this.createNote(note) : []),
    ];
  }

  /** Show the position before a move, with its player's hand. @param {number} turn */
  showDecision(turn) {
    const { game } = this;
    this.load({ ...game, seat: game.seat === null ? null : game.frames[turn].player }, turn);
    /** @type {HTMLElement | undefined} */ (
      [...this.panel.querySelectorAll("button")].find((x) =>
        x.textContent.startsWith(`Move ${turn + 1}:`),
      )
    )?.focus();
  }

  /** @param {Note} note */
  createNote({ moves, beliefs = {}, reply }) {
    const { frames, turn, names } = this.game;
    const played = getRank(frames[turn + 1]?.move?.card ?? "");
    const keys = /** @type {const} */ (["share", "solution", "agent"]).filter(
      (key) => key in moves[0],
    );
    const labels = { share: "win share", solution: "solution plays", agent: "agent plays" };
    const rows = moves.map((x) => [
      x.rank + (x.rank === played ? " (played)" : ""),
      ...keys.map((key) => formatPercent(x[key])),
    ]);
    const charts = Object.entries(beliefs).map(([seat, ranks]) => {
      const bars = ranks.map(([rank, value]) => {
        const label = `${rank}: ${formatPercent(value)}`;
        return h(
          "span",
          { role: "img", "aria-label": label, title: label, style: `--value: ${value}` },
          rank,
        );
      });
      return h(
        "figure",
        {},
        h("figcaption", {}, `Probability that ${names[+seat]} holds each rank`),
        h("div", { class: "bars" }, ...bars),
      );
    });
    const table = createTable(
      `Move ${turn + 1}`,
      ["card", ...keys.map((key) => labels[key])],
      rows,
    );
    return [
      table,
      ...charts,
      reply &&
        h("figure", {}, h("figcaption", {}, "The agent's reply"), h("pre", { tabindex: 0 }, reply)),
    ];
  }

  /** Each seat's line joins the win shares of the cards that it played. @param {Record<number, Note>} notes */
  createGraph(notes) {
    const { frames, names, turn } = this.game;
    const getX = (/** @type {number} */ index) => 4 + (292 * index) / (frames.length - 1);
    const lines = names.map((_, seat) => {
      const points = Object.entries(notes).flatMap(([index, { moves, regret }]) => {
        const move = frames[+index + 1].move;
        const share = moves.find(({ rank }) => rank === getRank(move?.card ?? ""))?.share ?? 0;
        return move?.seat === seat
          ? [{ cx: getX(+index), cy: 86 - 82 * share, r: regret ? 3.5 : 0 }]
          : [];
      });
      const line = h("polyline", { points: points.map(({ cx, cy }) => `${cx},${cy}`).join(" ") });
      return h("g", { class: `color-${seat}` }, line, ...points.map((point) => h("circle", point)));
    });
    const axes = h("path", { d: `M0 45H300M${getX(turn)} 0V90` });
    const graph = h(
      "svg",
      {
        class: "graph",
        viewBox: "0 0 300 90",
        role: "img",
        "aria-label": "Graph of the win shares",
      },
      axes,
      ...lines,
    );
    const legend = names.map((name, seat) => h("b", { class: `color-${seat}` }, ` ${name}`));
    return h("figure", {}, h("figcaption", {}, "Win share by move, 0 to 100%:", ...legend), graph);
  }

  /** Slide the card to what it captures, then all to the pile. Return false if it is interrupted. */
  async stepForward() {
    if (this.board.querySelector(".moving")) this.show(this.game.turn + 1);
    const { game, renderCount } = this;
    const move = game.frames[game.turn + 1]?.move;
    if (!move) return false;
    const find = (/** @type {string} */ selector) => this.board.querySelector(selector);
    const findPile = (/** @type {number | null} */ seat) =>
      find(`[data-seat="${seat}"] .pile .card`);
    const hand = `[data-seat="${move.seat}"] .hand`;
    if (!find(`${hand} [data-card]`)) find(`${hand} .card`)?.replaceWith(createCard(move.card));
    const card = find(`[data-card="${move.card}"]`);
    const taken = [
      ...move.captured.map((x) => find(`[data-card="${x}"]`)),
      findPile(move.victim),
    ].filter(Boolean);
    for (const target of taken) target?.classList.add("taken");
    await slideCards([card], move.isDiscard ? find(".next") : (taken[0] ?? findPile(move.seat)));
    if (taken.length)
      await sleep(MOVE_MILLISECONDS).then(() => slideCards([...taken, card], findPile(move.seat)));
    if (renderCount !== this.renderCount) return false;
    this.show(game.turn + 1);
    return true;
  }

  async toggleAutoplay() {
    const { autoplay } = this;
    autoplay.ariaPressed = String(autoplay.ariaPressed !== "true");
    this.show(
      autoplay.ariaPressed === "true"
        ? this.game.turn % (this.game.frames.length - 1 || 1)
        : this.game.turn,
    );
    while (autoplay.ariaPressed === "true") {
      const hasMoved = await this.stepForward();
      const { renderCount } = this;
      await sleep(MOVE_MILLISECONDS + 200);
      if (!hasMoved || renderCount !== this.renderCount) autoplay.ariaPressed = "false";
    }
  }
}

/** @type {(root: HTMLElement, report: Report) => void} */
function showReport(root, { name, tables, plots, decisions }) {
  const summary = [
    ...tables.map(({ title, header, rows }) => createTable(title, header, rows)),
    ...plots.map(([alt, src]) => h("img", { alt, src })),
  ];
  root.append(h("h1", {}, `Analysis of ${name}`), h("section", { class: "summary" }, ...summary));
  root.append(
    h(
      "h2",
      {},
      decisions.length ? `The ${decisions.length} worst decisions` : "No decision was a mistake",
    ),
  );
  if (!decisions.length) return;
  const [filters, list] = [
    h("nav", { "aria-label": "Filters" }),
    h("ul", { class: "moves decisions" }),
  ];
  root.append(filters, list);
  const viewer = new Viewer(root, decisions[0].game);
  const chosen = ["all", "all"];
  const listDecisions = () => {
    const shown = decisions.filter(({ deal, types }) =>
      chosen.every((x) => ["all", deal, ...types].includes(x)),
    );
    const items = shown.map(({ deal, types, game }) => {
      const text = `−${formatPercent(game.notes?.[game.turn].regret)} at move ${game.turn + 1}, ${deal}: ${types.join(", ")}`;
      return h(
        "li",
        {},
        createButton(text, () => viewer.load(game)),
      );
    });
    fill(list, ...(items.length ? items : [h("li", {}, "No decision matches both filters.")]));
  };
  const groups = {
    Deal: decisions.map((x) => x.deal),
    Position: decisions.flatMap((x) => x.types),
  };
  for (const [index, [label, values]] of Object.entries(groups).entries()) {
    const options = [
      "all",
      ...new Set(values.sort(new Intl.Collator("en", { numeric: true }).compare)),
    ];
    filters.append(
      createSelect(label, options, (option) => {
        chosen[index] = options[option];
        listDecisions();
      }),
    );
  }
  listDecisions();
}

/** Play the server's game. @type {(root: HTMLElement, rules: string) => Promise<void>} */
async function playLive(root, rules) {
  const [actions, alert] = [h("nav", { "aria-label": "Game" }), h("p", { role: "alert" })];
  root.append(h("header", {}, h("h1", {}, "Steal Pile"), actions), alert);
  /** @type {{version: string, game: Game}} */
  let state = await (await fetch("state")).json();
  const viewer = new Viewer(root, state.game);
  root.append(h("details", {}, h("summary", {}, "Rules"), rules));

  /** @param {string} action @param {string} [card] */
  async function send(action, card) {
    const turn = state.game.frames.length - 1;
    render(action);
    const headers = { "Content-Type": "application/json" };
    const request = fetch(action, {
      method: "POST",
      headers,
      body: JSON.stringify({ version: state.version, card }),
    });
    const [response] = await Promise.all([
      request,
      sleep(action === "opponent" ? MOVE_MILLISECONDS : 0),
    ]);
    const reply = await response.json();
    state = response.ok ? reply : await (await fetch("state")).json();
    fill(alert, reply.error);
    if (state.game.frames.length === turn + 2) {
      viewer.load(state.game, turn);
      await viewer.stepForward();
    }
    resume(response.status < 500);
  }

  /** @param {string} action @param {string} [card] */
  function run(action, card) {
    send(action, card).catch(() =>
      fill(alert, "The server does not answer. Start it again, and reload."),
    );
  }

  /** @param {string} [pending] - the action in progress, during which no other is offered */
  function render(pending) {
    const { game } = state;
    const { player } = game.frames[game.frames.length - 1];
    viewer.isLive = true;
    viewer.onPlay = pending ? null : (card) => run("move", card);
    viewer.load(game);
    const offer = (/** @type {string} */ text, /** @type {string} */ action, isAllowed = true) =>
      createButton(pending === action ? `${text}…` : text, () => run(action), {
        disabled: !!pending || !isAllowed,
      });
    const download = h("a", { href: "game.json", download: "" }, "Download the record");
    const main =
      player === null
        ? [offer("Review", "review", !game.notes), download]
        : [offer("Hint", "hint", player === game.seat)];
    fill(actions, ...main, offer("New game", "new"));
  }

  function resume(canContinue = true) {
    const { player } = state.game.frames[state.game.frames.length - 1];
    if (canContinue && player !== null && player !== state.game.seat) return run("opponent");
    render();
    const first = viewer.board.querySelector("button") ?? actions.querySelector("button:enabled");
    if (document.activeElement === document.body && first instanceof HTMLElement)
      first.focus({ preventScroll: true });
  }
  resume();
}

const { game, report, live } = JSON.parse(document.getElementById("data")?.textContent ?? "");
if (game) new Viewer(document.body, game);
if (report) showReport(document.body, report);
if (live) await playLive(document.body, live.rules);
