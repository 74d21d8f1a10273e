"""Front ends that turn users' files into a plan. No cluster access."""
