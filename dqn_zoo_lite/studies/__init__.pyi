from .evaluation.command import evaluate_run as evaluate_run
from .evaluation.trained_agent import load_policy as load_policy
from .report.results_frame import load_results as load_results
from .stored_replay import load_replay as load_replay
