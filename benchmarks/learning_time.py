"""The time that a preset takes to reach a score. By default: the quick start, to +18 on Pong.

Double DQN on CartPole: --preset=small --game=gym:CartPole-v1 --target=475
"""

import argparse
import re
import tempfile

from measuring import COMMAND, describe_machine, find_first_to_reach, measure_command, read_results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="quick")
    parser.add_argument("--game", default="pong")
    parser.add_argument("--target", type=float, default=18)
    parser.add_argument("--seeds", default="1,2,3")
    parser.add_argument("--num_episodes", type=int, default=20, help="for the best network")
    arguments, agent_flags = parser.parse_known_args()
    print(describe_machine())
    for seed in arguments.seeds.split(","):
        with tempfile.TemporaryDirectory() as run_dir:
            flags = [f"--preset={arguments.preset}", f"--environment_name={arguments.game}"]
            training = measure_command(
                [
                    *COMMAND,
                    "double_q",
                    *flags,
                    f"--seed={seed}",
                    f"--run_dir={run_dir}",
                    *agent_flags,
                ]
            )
            rows = read_results(run_dir)
            evaluation = measure_command(
                [
                    *COMMAND,
                    "evaluate",
                    f"--run_dir={run_dir}",
                    f"--num_episodes={arguments.num_episodes}",
                ]
            )
        reached = "never reached it"
        if first := find_first_to_reach(arguments.target, training, rows):
            row, seconds = first
            reached = f"reached it after {seconds / 60:.1f} minutes and {row['frame']:,.0f} frames"
        score = re.search(
            r"Evaluation score: (\S+)", "".join(line for _, line in evaluation.lines)
        )[1]
        print(
            f"{arguments.game}, seed {seed}, target {arguments.target:g}: {reached}. In all "
            f"{training.lines[-1][0] / 60:.1f} minutes; the untrained network scored "
            f"{rows[0]['eval_episode_return']:.1f}, and the best one {score} on fresh episodes.",
            flush=True,
        )


if __name__ == "__main__":
    main()
