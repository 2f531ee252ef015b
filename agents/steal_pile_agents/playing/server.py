"""The local web server of `steal-pile play --web`."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from secrets import token_hex
from threading import Thread
from typing import Any

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

from steal_pile_env import IllegalActionError, parse_cards
from steal_pile_env.records import describe_game, format_page
from steal_pile_env.utils import escape_control_characters

from ..analysis.review import GameReview, describe_turn
from ..policies.errors import EntrantError
from ..policies.prompts import format_rules
from .session import GameSession

_MAX_REQUEST_BYTES = 1000
_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}


class _Table:
    """The actions of the page. Until a game is over, no reply depends on a hidden card."""

    def __init__(self, session: GameSession) -> None:
        self.session = session
        self._renew_game_id()

    def _renew_game_id(self) -> None:
        self._game_id, self._review = token_hex(8), dict[str, Any]()

    @property
    def version(self) -> str:
        """Each request names the version that it is for, so a stale or repeated one is rejected."""
        return f"{self._game_id}-{len(self.session.record.moves)}"

    def describe(self) -> dict[str, Any]:
        record, seat = self.session.record, self.session.seat
        game = self._review or describe_game(record.views(seat), seat, len(record.moves))
        return {"version": self.version, "game": game}

    def run_action(self, action: str, card: object) -> dict[str, Any]:
        session, record = self.session, self.session.record
        match action:
            case "move" if isinstance(card, str):
                try:
                    (parsed_card,) = parse_cards(card)
                    session.play_card(parsed_card)
                except ValueError:
                    abort(400, "You cannot play that card now.")
            case "opponent" if not (session.is_over or session.is_persons_turn):
                session.play_opponent()
            case "hint" if session.is_persons_turn:
                evaluator, turn = session.evaluator, len(record.moves)
                review = evaluator.review_turn(record, turn, session.hint_rng)
                note = describe_turn(record, turn, review)
                reply = self.describe()
                reply["game"] |= {"method": evaluator.method, "notes": {turn: note}}
                return reply
            case "review" if session.is_over:
                result = GameReview.compute(record, None, session.evaluator, session.hint_rng)
                self._review = result.describe(session.seat, len(record.moves))
            case "new":
                session.start_game()
                self._renew_game_id()
            case _:
                abort(400, "That request is not valid at this point of the game.")
        return self.describe()


def create_app(session: GameSession) -> Flask:
    app, table = Flask(__name__, static_folder=None), _Table(session)
    # Another site could otherwise reach this server through a name that resolves to loopback.
    app.config |= {"TRUSTED_HOSTS": ["127.0.0.1", "localhost"]}
    app.config |= {"MAX_CONTENT_LENGTH": _MAX_REQUEST_BYTES}
    app.before_request(_check_origin)
    app.after_request(_add_headers)
    app.register_error_handler(HTTPException, lambda x: ({"error": x.description}, x.code))

    @app.get("/")
    def get_page() -> str:
        return format_page(live={"rules": format_rules(session.rules)})

    @app.get("/game.json")
    def get_record() -> Response:
        if not session.is_over:
            abort(409, "The record shows every card, so it is available when the game ends.")
        return Response(session.record.to_json(), mimetype="application/json")

    @app.post("/<action>")
    def post_action(action: str) -> dict[str, Any]:
        if request.content_length is None:  # The body would be truncated at the limit.
            abort(411)
        if not isinstance(body := request.get_json(), dict) or body.get("version") != table.version:
            abort(409, "The game has moved on, perhaps in another tab.")
        try:
            return table.run_action(action, body.get("card"))
        except (EntrantError, IllegalActionError) as error:  # Its text has the opponent's hand.
            app.logger.error(escape_control_characters(str(error)))
            abort(500, "The opponent failed. The terminal shows why.")

    app.get("/state")(table.describe)
    return app


def _check_origin() -> None:
    if request.origin not in (None, request.host_url.removesuffix("/")):
        abort(403, "A request from another site is not accepted.")


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def serve(session: GameSession, port: int, on_start: Callable[[str], None]) -> None:
    """Serve on loopback until interrupted. Port 0 selects a free one, and `on_start` gets the URL.

    Each connection has a thread, but this one runs the requests in turn: a policy may depend on it.
    """
    app, requests = create_app(session), SimpleQueue[tuple[Any, Future[Any]]]()

    def forward_request(environment: Any, start_response: Any) -> Any:
        requests.put((environment, future := Future[Any]()))
        return future.result()(environment, start_response)

    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # no line for each request
    server = make_server("127.0.0.1", port, forward_request, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    try:
        on_start(f"http://127.0.0.1:{server.port}")
        while True:
            environment, future = requests.get()
            future.set_result(Response.from_app(app, environment, buffered=True))
    finally:
        server.shutdown()
