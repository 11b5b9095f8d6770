"""Scenes: a node that fails every job, first for everybody and then for one user."""

from jobtrail.events.commands import Drain, Resume
from jobtrail.events.policy import BlackHoles


def _end_all(story, bad="n3"):
    for job in sorted(story.running(), key=lambda job: story.job(job).node != bad):
        story.finish(job, int(story.job(job).node == bad))
    story.pass_time(5)


def _probe(story, actor, exit_code):
    job = story.add("probe", actor=actor, requirements='Machine == "n3"')
    while not story.job(job).node:
        story.pass_time(60)
    story.exit(job, exit_code)
    return job


def for_everybody(story):
    story.apply(black_holes=BlackHoles(cool_down_s=120))
    story.do(Drain("n2"))
    story.join("n3", 3)
    story.add("has-no-retry", actor="bob", count=20)
    while story.running():
        _end_all(story)
    story.mark("a node is quarantined")
    job = _probe(story, "bob", 1)
    while not story.job(job).node:
        story.pass_time(60)
    story.exit(job)


def for_one_user(story):
    """The probe's success shows that the node works for others."""
    story.add("has-retries", actor="ben", count=20, retries=1)
    victim = next(job for job in story.running() if story.job(job).node == "n3")
    while story.job(victim).attempts < 2:
        _end_all(story)
    story.exit(victim, 1)
    while story.running():
        _end_all(story)
    story.mark("a node is closed to one user")
    _probe(story, "ben", 0)
    story.do(Resume("n[2-3]"))
