"""Times alternative implementations of `double_q`'s step on the accelerator, side by side.

Each combination of XLA flags and convolution compiles in a separate process, all at once. They are
then timed one at a time. `gpu_check.py --variants` runs this.
"""

import argparse
import collections
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
from tabulate import tabulate
from trainers import make_trainer

from dqn_zoo_lite.parts.networks import kernels

UPDATE_COUNT = 16  # Due in one step of 64 environments.
RUN_COUNT = 4  # Half of a group of 8.
GRAPHS = (
    "--xla_gpu_enable_command_buffer=+CONVOLUTION,+WHILE,+CUDNN,+CUBLAS,+CUBLASLT "
    "--xla_gpu_graph_min_graph_size=1"
)
CONCURRENT = f"{GRAPHS} --xla_gpu_command_buffer_scheduling_mode=CONCURRENT"
FLAG_SETS = {
    "none": "",
    "graphs": GRAPHS,
    "concurrent": CONCURRENT,
    "unrolled": f"{CONCURRENT} --xla_gpu_command_buffer_unroll_loops=true",
}
LOOPS = "one_dispatch_each,dynamic_loop,fixed_loop,presampled"
OTHERS = "act_1,act_64,act_4_runs,vmap_4_runs"
# The XLA flags, the convolution, the compute dtype, and the programs to time with them.
PROCESSES = [
    *((flags, "cudnn", "float32", LOOPS) for flags in ("none", "graphs", "concurrent")),
    *((flags, "cudnn", "float32", OTHERS) for flags in ("none", "graphs", "concurrent")),
    ("unrolled", "cudnn", "float32", "fixed_loop,presampled,precomputed_targets"),
    ("concurrent", "cudnn", "float32", "side_by_side_4_runs"),
    ("concurrent", "cudnn", "float32", "unrolled_loop"),
    ("graphs", "space_to_depth", "float32", "dynamic_loop,vmap_4_runs,act_1"),
    ("concurrent", "space_to_depth", "float32", "dynamic_loop,vmap_4_runs"),
    ("none", "patches", "float32", "dynamic_loop,vmap_4_runs,act_4_runs"),
    ("graphs", "patches", "float32", "dynamic_loop,vmap_4_runs,act_4_runs"),
    ("concurrent", "patches", "float32", "dynamic_loop,vmap_4_runs,act_1"),
    ("concurrent", "cudnn", "bfloat16", "dynamic_loop,vmap_4_runs"),
    ("concurrent", "space_to_depth", "bfloat16", "dynamic_loop,vmap_4_runs"),
]


def move_space_to_depth(x, stride):
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // stride, stride, width // stride, stride * channels)
    return x.swapaxes(2, 3).reshape(batch, height // stride, width // stride, -1)


def convert_to_unit_stride(x, kernel, stride):
    cells = move_space_to_depth(kernel.reshape(1, *kernel.shape[:2], -1), stride)
    return move_space_to_depth(x, stride), cells.reshape(*cells.shape[1:3], -1, kernel.shape[-1])


def convolve_space_to_depth(x, kernel, stride, padding, convolve=kernels.convolve):
    """Only the first layer changes: 8x8 with stride 4 becomes 2x2 over 21x21x64."""
    if stride == 4:
        return convolve(*convert_to_unit_stride(x, kernel, stride), 1)
    return convolve(x, kernel, stride, padding)


def convolve_patches(x, kernel, stride, _):
    """A matrix product, which vmap batches where it would group a convolution."""
    x, kernel = convert_to_unit_stride(x, kernel, stride)
    size = len(kernel)
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    patches = [x[:, i : i + height, j : j + width] for i in range(size) for j in range(size)]
    return jnp.concatenate(patches, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])


CONVOLUTIONS = {
    "cudnn": kernels.convolve,
    "space_to_depth": convolve_space_to_depth,
    "patches": convolve_patches,
}


def make_update_loop(program, stages):
    """A function like `TrainStep.learn_function`, for one run."""

    def apply_update(carry, target_params, replay, mask=None):
        sampling, batch = stages.sample_batch(carry[1], replay, None, 0, mask)
        return stages.update_learner(carry[0], target_params, batch, mask)[0], sampling

    def apply_fixed_loop(carry, target_params, replay, _, counts):
        def apply_masked_update(index, carry):
            return apply_update(carry, target_params, replay, index < counts[0])

        unroll = program == "unrolled_loop"
        return jax.lax.fori_loop(0, UPDATE_COUNT, apply_masked_update, carry, unroll=unroll)

    def apply_presampled(carry, target_params, replay, *_):
        (learner, sampling), keys = carry, [carry[1].key]
        for _ in range(UPDATE_COUNT):
            keys.append(jax.random.split(keys[-1])[0])
        _, batches = jax.vmap(
            lambda key: stages.sample_batch(sampling._replace(key=key), replay, None, 0, None)
        )(jnp.stack(keys[:-1]))
        agent, targets = stages.agent, None
        if program == "precomputed_targets":
            apply_target = functools.partial(
                agent.transform_network().apply, target_params, keys[0]
            )
            targets = jax.vmap(apply_target)(batches.data.s_t)

        def apply_step(learner, inputs):
            batch, target_t = inputs
            if target_t is not None:
                loss = lambda online, _, b: agent.loss(online, lambda _: target_t, b)  # noqa: E731
                stages.agent = agent._replace(loss=loss)
            return stages.update_learner(learner, target_params, batch, None)[0], None

        learner, _ = jax.lax.scan(apply_step, learner, (batches, targets))
        return learner, sampling._replace(key=keys[-1])

    def apply_side_by_side(carries, target_params, replay, *_):
        return [apply_update(carry, target_params, replay) for carry in carries]

    functions = {
        "fixed_loop": apply_fixed_loop,
        "unrolled_loop": apply_fixed_loop,
        "presampled": apply_presampled,
        "precomputed_targets": apply_presampled,
        "side_by_side_4_runs": apply_side_by_side,
    }
    return jax.jit(functions[program], donate_argnums=0)


def make_timed_function(program, compute_dtype):
    """Returns a function that runs `program` to completion, and its number of updates or steps."""
    is_single = program.endswith(("_1", "_runs", "_each"))
    run_count = RUN_COUNT if program in ("act_4_runs", "vmap_4_runs") else 1
    trainer = make_trainer(
        "double_q",
        run_count,
        num_envs=1 if is_single else 64 if program == "act_64" else 8,
        replay_capacity=20_000,
        compute_dtype=compute_dtype,
        min_replay_capacity_fraction=1.0,
    )
    for _ in range(20):
        trainer.step()
    train_step = trainer.train_step
    if program.startswith("act"):

        def act():
            trainer.state, _ = train_step.act(trainer.state, trainer._record_bytes)

        return act, 1

    learn = train_step.learn_function
    carry, target_params, replay = train_step.get_learn_arguments(trainer.state)
    if program not in ("one_dispatch_each", "dynamic_loop", "vmap_4_runs"):
        learn = make_update_loop(program, train_step.stages)
    if program == "side_by_side_4_runs":
        carry = [jax.tree.map(jnp.copy, carry) for _ in range(RUN_COUNT)]
    counts = jnp.full(run_count, 1 if is_single else UPDATE_COUNT)

    def apply_updates():
        nonlocal carry
        for _ in range(UPDATE_COUNT if is_single else 1):
            carry = learn(carry, target_params, replay, None, counts)
        jax.block_until_ready(carry)

    return apply_updates, UPDATE_COUNT


def measure_microseconds(function, min_seconds=0.25):
    durations = []
    while sum(durations) < min_seconds:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return 1e6 * statistics.median(durations)


def profile_kernels(function, count):
    """The number of GPU kernels per update or step, and their microseconds by name."""
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            function()
        profile = jax.profiler.ProfileData.from_file(
            str(next(Path(directory).rglob("*.xplane.pb")))
        )
    lines = [line for plane in profile.planes if "GPU" in plane.name for line in plane.lines]
    events = [event for line in lines if "Stream" in line.name for event in line.events]
    microseconds = collections.Counter()
    for event in events:
        microseconds[event.name[:60]] += event.duration_ns / 1e3 / count
    return len(events) / count, {
        name: round(total, 1) for name, total in microseconds.most_common()
    }


def serve_timings(convolution, compute_dtype, programs):
    """Compiles, reports that, waits for a line of input, and prints the timings."""
    kernels.convolve = CONVOLUTIONS[convolution]
    functions = {name: make_timed_function(name, compute_dtype) for name in programs.split(",")}
    for function, _ in functions.values():
        function()
    print("ready", flush=True)
    sys.stdin.readline()
    timings = {name: measure_microseconds(f) / count for name, (f, count) in functions.items()}
    print(
        json.dumps({name: [timings[name], *profile_kernels(*functions[name])] for name in timings})
    )


def start_process(flag_set, *arguments):
    xla_flags = " ".join([FLAG_SETS[flag_set], os.environ.get("XLA_FLAGS", "")])
    return subprocess.Popen(
        [sys.executable, __file__, "--serve", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"XLA_FLAGS": xla_flags.strip()},
    )


def compare_variants(variants, profile_path=None):
    """Prints the table, and returns the number of processes that failed."""
    processes = [start_process(*variant) for variant in variants]
    for process in processes:
        process.stdout.readline()
    rows, profiles, failure_count = [], {}, 0
    for (*labels, _), process in zip(variants, processes, strict=True):
        output = process.communicate("\n")[0]
        if process.returncode:
            failure_count += 1
            print(f"FAILED with exit code {process.returncode}: {labels}", flush=True)
            continue
        for program, (microseconds, kernel_count, profile) in json.loads(output).items():
            rows.append([program, *labels, microseconds, kernel_count, sum(profile.values())])
            profiles[" ".join([program, *labels])] = profile
    headers = ["program", "XLA flags", "convolution", "dtype", "µs", "kernels", "their µs"]
    print("Per update, or per step for act:")
    print(tabulate(sorted(rows), headers, "github", floatfmt=".0f"))
    if profile_path:
        Path(profile_path).write_text(json.dumps(profiles, indent=1))
    return failure_count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", nargs=3, required=True, help="convolution, dtype and programs")
    serve_timings(*parser.parse_args().serve)
