"""What is done with runs: evaluation, sweeps, reports and the theory figures."""
