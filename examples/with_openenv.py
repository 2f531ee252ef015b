"""Serve `TextEnv` with OpenEnv on loopback, and play a game through OpenEnv's client.

Requires: pip install . -r examples/with_openenv.txt
"""

import socket
from threading import Thread

import uvicorn
from openenv.core import GenericEnvClient
from openenv.core.env_server import Action, Environment, Observation, State, create_app

from steal_pile_agents.text import TextEnv


class Reply(Action):
    text: str


class Prompt(Observation):
    text: str


class StealPileEnvironment(Environment):
    """One client's session. A trainer may show the model everything that it returns."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        super().__init__()
        self._env, self._state = TextEnv("champion", reward="regret"), State()

    def reset(self, seed=None, episode_id=None, **kwargs):
        self._state = State(episode_id=episode_id)
        return Prompt(text=self._env.reset(seed=seed)[0])

    def step(self, action, timeout_s=None, **kwargs):
        prompt, reward, terminated, _, _ = self._env.step(action.text)
        self._state.step_count += 1
        return Prompt(text=prompt, reward=reward, done=terminated)

    @property
    def state(self):
        return self._state


def play_game(url):
    """Play the last card that each prompt lists. A model would write the replies instead."""
    with GenericEnvClient(base_url=url).sync() as client:
        result, total_reward = client.reset(seed=0), 0
        while not result.done:
            result = client.step({"text": f"Answer: {result.observation['text'].split()[-1]}"})
            total_reward += result.reward
        print(f"{client.state()['step_count']} decisions, with a regret of {-total_reward:.3f}")


if __name__ == "__main__":
    app = create_app(StealPileEnvironment, Reply, Prompt, max_concurrent_envs=8)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            play_game(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = True
            thread.join()
