"""Rules for choosing an arm, one file for each family. A policy never learns which engine answers it."""

from bayesband.policies.adversarial import Exp3, Exp3R, Exp4, Hedge
from bayesband.policies.base import Beliefs, Player, Plays, Policy
from bayesband.policies.bayesian import BayesUCB, ExpectedImprovement, ProbabilityOfImprovement, ThompsonSampling
from bayesband.policies.chains import Chains
from bayesband.policies.forgetting import ChangeDetecting, Discounted, Restarting, SlidingWindow
from bayesband.policies.frequentist import KLUCB, UCB1, EpsilonGreedy, ExploreThenCommit, UCBTuned
from bayesband.policies.gittins import Gittins, OptimisticGittins
from bayesband.policies.identification import SuccessiveElimination, TopTwoThompson
from bayesband.policies.information import InformationDirected, MinimumVariance
from bayesband.policies.linear import LinUCB
from bayesband.policies.markov import MarkovGittins, Whittle
from bayesband.policies.optimal import BayesOptimal
from bayesband.policies.problem import Problem
from bayesband.policies.tally import Tally
from bayesband.policies.tree_search import TreeSearch
from bayesband.policies.uniform import Uniform

__all__ = [
    "KLUCB",
    "UCB1",
    "BayesOptimal",
    "BayesUCB",
    "Beliefs",
    "Chains",
    "ChangeDetecting",
    "Discounted",
    "EpsilonGreedy",
    "Exp3",
    "Exp3R",
    "Exp4",
    "ExpectedImprovement",
    "ExploreThenCommit",
    "Gittins",
    "Hedge",
    "InformationDirected",
    "LinUCB",
    "MarkovGittins",
    "MinimumVariance",
    "OptimisticGittins",
    "Player",
    "Plays",
    "Policy",
    "ProbabilityOfImprovement",
    "Problem",
    "Restarting",
    "SlidingWindow",
    "SuccessiveElimination",
    "Tally",
    "ThompsonSampling",
    "TopTwoThompson",
    "TreeSearch",
    "UCBTuned",
    "Uniform",
    "Whittle",
]
