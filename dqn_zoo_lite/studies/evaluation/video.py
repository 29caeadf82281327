"""A GIF of an evaluation's first episode."""

from pathlib import Path

from PIL import Image

from dqn_zoo_lite.common import files
from dqn_zoo_lite.parts.evaluation.evaluator import EvaluationProgress, Evaluator

MAX_RECORDED_STEPS = 4_500  # Five minutes of Atari. Pillow holds a whole GIF in memory.
_MIN_SIDE = 160  # Smaller screens, such as MinAtar's 10x10, are enlarged.
_MIN_FRAME_MILLISECONDS = 20  # Browsers slow down anything shorter.


class VideoRecorder:
    """Renders each step of episode 0, and writes them at `steps_per_second`."""

    def __init__(self, path: Path, steps_per_second: float) -> None:
        self._path, self._steps_per_second = path, steps_per_second
        self._screens: list[Image.Image] = []

    def record_step(self, evaluator: Evaluator, progress: EvaluationProgress) -> None:
        if 0 not in progress.finished and len(self._screens) < MAX_RECORDED_STEPS:
            screen = evaluator.environments.render()
            scale = max(1, _MIN_SIDE // min(screen.shape[:2]))
            image = Image.fromarray(screen.repeat(scale, axis=0).repeat(scale, axis=1))
            self._screens.append(image.quantize(dither=Image.Dither.NONE))

    def write_file(self) -> None:
        with files.open_atomic(self._path) as file:
            self._screens[0].save(
                file,
                "GIF",
                save_all=True,
                append_images=self._screens[1:],
                duration=max(1000 / self._steps_per_second, _MIN_FRAME_MILLISECONDS),
                loop=0,
            )
        print(f"Video of the first episode: {self._path}")
