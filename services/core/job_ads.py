"""The queue's jobs as ClassAds."""

from jobtrail.ads import JobAd
from jobtrail.events.ids import JobId
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Submission


def job_ad(submission: Submission, index: int, job: Job) -> JobAd:
    first, spec = JobId(submission.id, index), submission.specs[job.spec_at]
    return JobAd(first, submission.owner, submission.submitted_us, spec, job, submission.parameters)
