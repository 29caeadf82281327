"""The papers' evaluation protocols: start states, time limit, epsilon, episodes and baselines."""

from typing import NamedTuple

from dqn_zoo_lite.studies.reference import published_scores


class Protocol(NamedTuple):
    max_frames_per_episode: int
    epsilon: float | None  # None: the agent's `final_eval_epsilon`.
    num_episodes: int | None  # None: one for each start state.
    baselines: str  # The protocol whose random and human scores normalize the result.


PROTOCOLS = {
    # van Hasselt et al. 2016, Table 1.
    "noop_5min": Protocol(18_000, 0.05, 100, "noop_5min"),
    # Hessel et al. 2018.
    "noop_30min": Protocol(108_000, None, 200, "noop_30min"),
    # The procedure of van Hasselt et al. 2016, Table 2. Their start states are not public, so
    # their baselines do not apply.
    "starts": Protocol(108_000, None, None, "noop_30min"),
}

DEFAULT_PROTOCOL = "noop_30min"
# In a report, the group of all tasks outside Atari, which has no baselines.
NON_ATARI = "non_atari"

# The protocols that a table of scores may name.
DESCRIPTIONS = {
    "noop_5min": "no-op starts, 5-minute episodes",
    "noop_30min": "no-op starts, 30-minute episodes",
    "starts": "recorded start states",
    "human_starts": "the papers' human starts",
}

_BASELINE_SOURCES = {
    "noop_5min": "the 5-minute no-op random and human scores of van Hasselt et al. 2016",
    "noop_30min": "the 30-minute no-op random and human scores of Wang et al. 2016",
    "human_starts": "the human-start random and human scores of van Hasselt et al. 2016",
}


def find_curve_protocol(max_frames_per_episode: int) -> str:
    """Returns the protocol of the evaluations during training, which the time limit determines."""
    for name in ("noop_5min", "noop_30min"):
        if PROTOCOLS[name].max_frames_per_episode == max_frames_per_episode:
            return name
    return f"cap_{max_frames_per_episode}"


def _get_baselines_name(protocol: str) -> str:
    if protocol in PROTOCOLS:
        return PROTOCOLS[protocol].baselines
    return protocol if protocol in _BASELINE_SOURCES else DEFAULT_PROTOCOL


def get_baselines(protocol: str) -> published_scores.Baselines:
    return published_scores.get_baselines(_get_baselines_name(protocol))


def describe_baselines(protocol: str) -> str:
    return _BASELINE_SOURCES[_get_baselines_name(protocol)]


def describe_protocol(protocol: str) -> str:
    if protocol == NON_ATARI:
        return "Tasks outside Atari"
    return f"{protocol}: {DESCRIPTIONS.get(protocol, 'a time limit that no paper uses')}"
