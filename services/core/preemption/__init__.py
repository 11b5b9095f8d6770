"""Making room for a job by evicting others: for a QOS that preempts, or to take back lent quota."""
