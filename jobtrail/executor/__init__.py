"""Python functions as jobs. Users import these names from `jobtrail`."""

from jobtrail.executor.executor import Executor
from jobtrail.executor.failures import JobFailed
from jobtrail.executor.futures import JobFuture

__all__ = ["Executor", "JobFailed", "JobFuture"]
