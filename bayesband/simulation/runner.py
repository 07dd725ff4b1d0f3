"""The step loop: one policy plays a chunk of runs, all at once."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bayesband.agent import NOTES, Agent, Strategy
from bayesband.arrays import Array, Rows
from bayesband.inference import Inference
from bayesband.kernels import lean
from bayesband.model import ARM
from bayesband.model.schema import for_each_arm
from bayesband.randomness import branch, generator
from bayesband.simulation.casino import Casino
from bayesband.simulation.chunks import Chunk
from bayesband.simulation.feedback import Delays, Feedback, ScatteredFeedback
from bayesband.simulation.score import Score
from bayesband.simulation.world import Block, ModelWorld, Seating

_CELLS_IN_BLOCK = 2**17
_CHECK_GROWTH = 40
"""A costly stopping rule is asked each time the rounds have grown by one part in this many."""


@dataclass(frozen=True)
class Rules:
    """What all of a study's runs share."""

    world: ModelWorld | Casino
    inference: Inference
    checkpoints: Array
    """The steps at which regret is recorded. The last is the horizon."""
    delay: int | Delays
    batch: int
    plays: int


def play(rules: Rules, strategy: Strategy, chunk: Chunk) -> dict[str, Array]:
    world, batch, plays, horizon = rules.world, rules.batch, rules.plays, int(rules.checkpoints[-1])
    arms, luck = len(world.model.arms), generator(branch(chunk.seed, 1))
    agent = Agent(rules.inference, strategy, chunk.runs, branch(chunk.seed, 0), ragged=callable(rules.delay))
    session = world.open(Seating(chunk, luck, strategy.sign, plays, agent.score))
    feedback = _feedback(rules, agent, chunk)
    score = Score(chunk.runs, arms, rules.checkpoints, plays, strategy.sign, world, agent.purse)
    width = max(arms, sum(values[0].size for values in chunk.truths.values()))
    length, next_check = 1 if world.adaptive else max(1, _CELLS_IN_BLOCK // (chunk.runs * width)), 1

    for first in range(0, horizon, length):
        steps = np.arange(first, min(first + length, horizon))
        if first % batch == 0:
            feedback.deliver(first)
        block = session.block(steps)
        rows = block.rows if plays == 1 else np.repeat(block.rows, plays, axis=1)
        notes = np.empty(rows.shape, NOTES)
        for start, stop in pairwise(sorted({0, *np.flatnonzero(steps % batch == 0).tolist(), len(steps)})):
            if (step := first + start) % batch == 0:
                feedback.deliver(step)
                if agent.watch and step >= next_check:
                    next_check = step + 1 + agent.watch.costly * step // _CHECK_GROWTH
                    if score.stop(step, *agent.verdict()):
                        break
            some, noted = rows[:, start * plays : stop * plays], notes[:, start * plays : stop * plays]
            agent.choose(agent.view(some, noted), None, plays)
            feedback.send(*_reveal(block, some, noted, start, plays, agent.player.sees_all))
        score.add(block, rows[ARM], steps, session.respond(block, rows[ARM]) if world.adaptive else None)
        if score.stopped.all():
            break

    feedback.deliver(np.inf)
    test = session.test()
    if strategy.stop:
        score.stop(horizon, *agent.verdict(), last=True)
    score.recommend(test, agent.expect(test.rows), strategy.stop.epsilon if strategy.stop else 0.0)
    return score.results()


def _feedback(rules: Rules, agent: Agent, chunk: Chunk) -> Feedback:
    model = rules.world.model
    width = len(model.arms) if agent.player.sees_all else rules.plays
    if callable(rules.delay):
        return ScatteredFeedback(agent, model, width, rules.delay, generator(branch(chunk.seed, 2)))
    return Feedback(agent, model, width, rules.delay)


def _reveal(block: Block, rows: Rows, notes: Array, start: int, plays: int, every_arm: bool) -> tuple[Rows, Array]:
    """Played rows, from the block's step `start` on, with their outcomes."""
    if every_arm:
        plays = block.rewards.shape[2]
        rows, notes = for_each_arm(rows, np.arange(plays)).reshape(len(rows), -1), np.repeat(notes, plays, axis=1)
    for name, outcomes in block.outcomes.items():
        _look_up(outcomes, rows[ARM], start, plays, rows[name])
    return rows, notes


@lean
def _look_up(outcomes: Array, arms: Array, start: int, plays: int, out: Array) -> None:
    for slot in range(arms.shape[1]):
        step = start + slot // plays
        for run in range(len(arms)):
            for entry in np.ndindex(out.shape[2:]):
                out[(run, slot, *entry)] = outcomes[(run, step, arms[run, slot], *entry)]
