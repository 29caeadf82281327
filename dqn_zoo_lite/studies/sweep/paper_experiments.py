"""The values of `--experiment`: each paper's experiment, as defaults for the sweep's flags."""

from typing import Any

from dqn_zoo_lite.studies.reference.published_scores import OVERESTIMATION_GAMES

_ABLATIONS = (
    "nodouble_q",
    "noprioritized",
    "nodueling",
    "n_steps=1",
    "nodistributional",
    "nonoisy",
)
_TABLE_1 = {
    "agents": ("dqn", "double_q:untuned"),
    "games": ("atari49",),
    "protocol": "noop_5min",
    "snapshot": "best",
    "published": ("van_hasselt_2016",),
}

PAPER_EXPERIMENTS: dict[str, dict[str, Any]] = {
    "double_q_table1": _TABLE_1,
    "double_q_table2": _TABLE_1
    | {
        "agents": ("dqn", "double_q:untuned", "double_q"),
        "games": ("atari57",),
        "protocol": "starts",
    },
    "double_q_overestimation": _TABLE_1
    | {
        "games": OVERESTIMATION_GAMES,
        "seeds": ("1-6",),
    },
    "rainbow_comparison": {
        "agents": (
            *("dqn", "double_q", "prioritized", "dueling"),
            *("actor_critic", "c51", "noisy", "rainbow"),
        ),
        "games": ("atari57",),
        "snapshot": "best",
        "published": ("hessel_2018", "wang_2016"),
    },
    "rainbow_ablations": {
        "agents": ("rainbow", *(f"rainbow:{ablation}" for ablation in _ABLATIONS)),
        "games": ("atari57",),
        "snapshot": "best",
        "published": ("hessel_2018",),
    },
    "atari100k": {
        "agents": ("rainbow:data_efficient",),
        "games": ("atari100k",),
        "seeds": ("1-5",),
        "snapshot": "last",
        "eval_episodes": 100,
        "published": ("van_hasselt_2019", "agarwal_2021"),
    },
}
