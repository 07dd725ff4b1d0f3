"""Times every policy live and in a study, beside river's and MABWiser's. Exits with 1 if one of theirs is faster."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from river import bandit, proba
from timing import duration, race, timed, use_one_core

import bayesband as bb

FEATURES, HORIZON = 10, 1000
THOMPSON = bb.ThompsonSampling()
PEERS = {
    "ThompsonSampling": (lambda: bandit.ThompsonSampling(proba.Beta(), seed=1), LearningPolicy.ThompsonSampling()),
    "BayesUCB": (lambda: bandit.BayesUCB(seed=1), None),
    "EpsilonGreedy": (lambda: bandit.EpsilonGreedy(0.1, seed=1), LearningPolicy.EpsilonGreedy(0.1)),
    "UCB1": (lambda: bandit.UCB(1, seed=1), LearningPolicy.UCB1(1)),
    "Exp3": (lambda: bandit.Exp3(0.1, seed=1), None),
    "LinUCB": (lambda: bandit.LinUCBDisjoint(seed=1), LearningPolicy.LinUCB(1)),
    "Uniform": (lambda: bandit.RandomPolicy(seed=1), LearningPolicy.Random()),
}


def policies(arms: int) -> list[bb.Policy]:
    chains = bb.Chains([0, 1], [[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]])
    return [
        *(THOMPSON, bb.BayesUCB(), bb.EpsilonGreedy(0.1), bb.UCB1(), bb.Exp3(0.1), bb.LinUCB(), bb.Uniform()),
        *(bb.ExploreThenCommit(HORIZON), bb.UCBTuned(), bb.KLUCB()),
        *(bb.ProbabilityOfImprovement(), bb.ExpectedImprovement(), bb.InformationDirected()),
        *(bb.Gittins(), bb.OptimisticGittins(HORIZON), bb.BayesOptimal(100), bb.TreeSearch(HORIZON)),
        *(bb.Hedge(), bb.Exp3R(HORIZON), bb.Exp4(np.eye(arms))),
        *(bb.Discounted(THOMPSON), bb.SlidingWindow(THOMPSON), bb.Restarting(THOMPSON), bb.ChangeDetecting(THOMPSON)),
        *(bb.Whittle(chains.unknown()), bb.MarkovGittins(bb.Chains(chains.rewards, chains.played))),
        *(bb.TopTwoThompson(), bb.SuccessiveElimination(), bb.MinimumVariance("rate")),
    ]


def rounds(arms: int, steps: int, seed: int) -> tuple[list[list[bool]], np.ndarray]:
    """Every arm's outcome in each round, and contexts."""
    rng = np.random.default_rng(seed)
    return (rng.random((steps, arms)) < rng.random(arms)).tolist(), rng.normal(size=(steps, FEATURES))


def model_for(policy: bb.Policy, arms: int) -> object:
    if isinstance(policy, bb.LinUCB):
        return bb.presets.logistic(arms, FEATURES)
    return bb.presets.markov(arms, 2) if isinstance(policy, bb.Whittle) else bb.presets.bernoulli(arms)


def ours(policy: bb.Policy, arms: int, steps: int, seed: int) -> float:
    player, (outcomes, x) = bb.Bandit(model_for(policy, arms), policy, random_seed=seed), rounds(arms, steps, seed)
    contexts = [{"x": row} for row in x] if isinstance(policy, bb.LinUCB) else [None] * steps
    if isinstance(policy, bb.Whittle):
        contexts = [{"state": np.array(row, int)} for row in outcomes]

    def play() -> None:
        for outcome, context in zip(outcomes, contexts, strict=True):
            decision = player.choose(context)
            player.update(decision, outcome[decision.arm])

    def play_seeing_all() -> None:
        for outcome in outcomes:
            player.update_all(player.choose(), dict(enumerate(outcome)))

    return timed(play_seeing_all if isinstance(policy, bb.Hedge) else play, steps)


def river(make: Callable[[], bandit.base.Policy], arms: int, steps: int, seed: int) -> float:
    policy, labels, (outcomes, x) = make(), list(range(arms)), rounds(arms, steps, seed)
    contexts = [dict(enumerate(row)) for row in x.tolist()]

    def play() -> None:
        for outcome in outcomes:
            arm = policy.pull(labels)
            policy.update(arm, outcome[arm])

    def play_in_context() -> None:
        for outcome, context in zip(outcomes, contexts, strict=True):
            arm = policy.pull(labels, context)
            policy.update(arm, context, outcome[arm])

    return timed(play_in_context if isinstance(policy, bandit.LinUCBDisjoint) else play, steps)


def mabwiser(policy: object, arms: int, steps: int, seed: int) -> float:
    mab, (outcomes, x) = MAB(list(range(arms)), policy, seed=seed), rounds(arms, steps, seed)
    contextual = isinstance(policy, LearningPolicy.LinUCB)
    mab.fit(list(range(arms)), np.zeros(arms), np.zeros((arms, FEATURES)) if contextual else None)

    def play() -> None:
        for outcome, context in zip(outcomes, x[:, None] if contextual else [None] * steps, strict=True):
            arm = mab.predict(context)
            mab.partial_fit([arm], [int(outcome[arm])], context)

    return timed(play, steps)


def study(policy: bb.Policy, arms: int, runs: int, horizon: int, seed: int) -> float:
    options = {"runs": runs, "horizon": horizon, "random_seed": seed, "progressbar": False, "cores": 1}
    if isinstance(policy, bb.LinUCB):
        options["contexts"] = lambda rng, count: {"x": rng.normal(size=(count, FEATURES))}
    if isinstance(policy, bb.Whittle):
        known = next(p for p in policies(arms) if isinstance(p, bb.MarkovGittins)).chains
        options["truth"] = bb.environments.Markov(known)
    return timed(lambda: bb.simulate(model_for(policy, arms), policy, **options), runs * horizon)


def measure(policy: bb.Policy, arms: int, in_study: bool) -> bool:
    name, steps, runs, horizon = type(policy).__name__, 5000, 500, HORIZON
    if isinstance(policy, bb.BayesOptimal):
        arms, steps, runs, horizon = 2, 100, 5000, 100
    if isinstance(policy, bb.LinUCB):
        steps = 1000
    if getattr(policy, "draws", 0) or isinstance(policy, bb.TreeSearch):
        steps, runs, horizon = 300, 2 if isinstance(policy, bb.TreeSearch) else 20, 200
    steps = steps if name in PEERS else min(steps, HORIZON)
    theirs, wiser = PEERS.get(name, (None, None))
    trials = {"live": partial(ours, policy, arms, steps)}
    trials |= {"river": partial(river, theirs, arms, steps)} if theirs else {}
    trials |= {"MABWiser": partial(mabwiser, wiser, arms, 200)} if wiser else {}
    times = race(trials, rounds=9 if theirs else 3)
    times |= race({"study": partial(study, policy, arms, runs, horizon)}, rounds=1) if in_study else {}
    ratio = min(times.get(peer, np.inf) for peer in ("river", "MABWiser")) / times["live"]
    cells = [duration(times[key]) if key in times else "" for key in ("live", "study", "river", "MABWiser")]
    verdict = f"{ratio:8.2f}x  {'met' if ratio >= 1 else 'MISSED'}" if theirs else ""
    print(f"{name:26}{arms:5}" + "".join(f"{cell:>11}" for cell in cells) + verdict, flush=True)
    return ratio >= 1


def main() -> bool:
    use_one_core("river", "mabwiser")
    print(f"{'':26}{'arms':>5}" + "".join(f"{head:>11}" for head in ("live", "in a study", "river", "MABWiser")))
    met = [measure(policy, 10, in_study=True) for policy in policies(10)]
    met += [measure(policy, 100, in_study=False) for policy in policies(100) if type(policy).__name__ in PEERS]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
