"""The process group of a job, and its backends."""
