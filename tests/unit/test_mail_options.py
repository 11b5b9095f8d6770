"""How notices are asked for and configured: job files' mail options, the policy's table and its URLs."""

import pytest

from jobtrail.events.commands import Submit
from jobtrail.events.errors import Invalid
from jobtrail.events.formats.protocol import is_whole_in_protocol_1
from jobtrail.events.mailboxes import is_mailbox
from jobtrail.events.policy import Notifications, Policy
from jobtrail.events.queries import PolicyAnswer
from jobtrail.events.spec import OCCASIONS
from jobtrail.jobfiles import htcondor, pbs, slurm
from jobtrail.jobfiles.policy import policy_of, table_of
from jobtrail.services.core.commands.policy import check
from jobtrail.services.notifier import receivers
from tests.support.rig import spec

MAIL = {"mail": "mailto://smtp.example.org?from=pool@example.org", "domain": "example.org"}


def read(*lines):
    text = "\n".join(lines)
    if text.startswith("#SBATCH"):
        return slurm.read(f"#!/bin/sh\n{text}\ntrue", "job.sh", [])
    if text.startswith("#PBS"):
        return pbs.read(f"#!/bin/sh\n{text}\ntrue", "job.sh", [])
    return htcondor.read(f"executable = /bin/true\n{text}\nqueue", "job.sub", [])


@pytest.mark.parametrize(
    ("lines", "occasions", "note"),
    [
        (["#SBATCH --mail-type=fail,End"], ("end", "fail"), None),
        (["#SBATCH --mail-type=BEGIN", "#SBATCH --mail-type=END"], ("begin", "end"), None),
        (["#SBATCH --mail-type=ALL"], OCCASIONS, None),
        (["#SBATCH --mail-type=ALL,NONE"], (), None),
        (["#SBATCH --mail-type=TIME_LIMIT,INVALID_DEPEND,REQUEUE"], ("fail", "requeue", "hold"), None),
        (["#SBATCH --mail-type=END,ARRAY_TASKS"], ("end",), "ARRAY_TASKS has no effect"),
        (["#SBATCH --mail-type=TIME_LIMIT_80"], (), "TIME_LIMIT_80 has no effect"),
        (["#SBATCH --mail-type=END,ABORT"], ("end",), "'ABORT', which is ignored"),
        (["#SBATCH --mail-user=ana"], (), None),
        (["#PBS -m abe"], ("begin", "end", "fail"), None),
        (["#PBS -m n", "#PBS -M ana"], (), None),
        (["#PBS -M ana"], ("fail",), None),
        (["#PBS -m ej"], ("end",), "j has no effect"),
        (["#PBS -m ex"], ("end",), "'x', which is ignored"),
        (["notification = Complete"], ("end",), None),
        (["Notification = ERROR"], ("fail", "hold"), None),
        (["notification = Always"], ("end", "fail", "requeue", "hold"), None),
        (["notification = never"], (), None),
        (["notification = often"], (), "'often', which is ignored"),
    ],
)
def test_the_occasions_of_a_job_file(lines, occasions, note):
    file = read(*lines)
    assert file.command.spec.notify == occasions
    assert [note in each for each in file.notes] == [True] * bool(note)


@pytest.mark.parametrize("option", ["#SBATCH --mail-user=", "#PBS -M ", "notify_user = "])
@pytest.mark.parametrize(
    ("given", "mailboxes", "is_noted"),
    [
        ("ana.b+pool@example.org,bo", ("ana.b+pool@example.org", "bo"), False),
        ("<email>", (), True),
        ("YOUR_EMAIL", (), True),
        ("username@example.org,bo", ("bo",), True),
        ("%u@example.org", (), True),
        ("json://localhost/hook", (), True),
        (",".join(f"m{n}" for n in range(11)), tuple(f"m{n}" for n in range(10)), True),
    ],
)
def test_an_address_that_cannot_be_used_is_only_noted(option, given, mailboxes, is_noted):
    file = read(option + given)
    assert (file.command.spec.notify_to, len(file.notes)) == (mailboxes, is_noted)


@pytest.mark.parametrize(
    "text", ["a@b@c", "a@b\n", "a b@c", "a%b@c", "|a", "/tmp/a", "a@[::1]", "a@b?cc=c", "a..b", "-a"]
)
def test_what_is_no_mailbox(text):
    assert not is_mailbox(text)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({}, "no effect without mail"),
        ({"mail": MAIL["mail"]}, "notifications.domain: mail needs"),
        (MAIL | {"mail": "json://example.org"}, "must be a mailto"),
        (MAIL | {"mail": "file:relative"}, "absolute"),
        (MAIL | {"mail": "mailtos://pool:hunter2@example.org"}, "has a password"),
        (MAIL | {"mail": "mailtos://example.org?user=pool&pass=hunter2"}, "has a password"),
        (MAIL | {"job_webhooks": ["hunter2"]}, "notifications.job_webhooks: it must be a URL"),
        (MAIL | {"allowed_domains": ["*.org"]}, "is not a domain"),
        (MAIL | {"admin_mailboxes": ["a b"]}, "is not a mailbox"),
        (MAIL | {"interval": "0s"}, "notifications.interval"),
        (MAIL | {"domian": "example.org"}, "did you mean domain"),
        ({"job_webhooks": ["env:HOOK"], "admin_mailboxes": ["ops"]}, "no effect without `mail`"),
    ],
)
def test_a_bad_table_is_refused_and_no_secret_is_quoted(table, words):
    with pytest.raises(Invalid, match=words) as refusal:
        check(policy_of({"notifications": table}))
    assert "hunter2" not in str(refusal.value)


def test_the_table_is_shown_as_it_is_read_and_only_if_it_is_there():
    policy = policy_of({"notifications": MAIL | {"interval": "1m", "allowed_domains": []}})
    assert policy_of(table_of(policy, defaults=True)) == policy
    assert "notifications" not in table_of(Policy(), defaults=True)
    assert not is_whole_in_protocol_1(PolicyAnswer(policy, None))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (None, ["has no [notifications]"]),
        (Notifications(admin_webhooks=("env:HOOK",)), ["has no [notifications] for jobs"]),
        (Notifications(job_webhooks=("env:HOOK",)), ["only to its webhooks"]),
        (Notifications(**MAIL, allowed_domains=()), ["goes to root@example.org"]),
        (Notifications(**MAIL), []),
    ],
)
def test_a_submit_is_told_of_mail_that_will_not_be_sent(rig, settings, words):
    rig.join()
    rig.apply(notifications=settings)
    notes = rig.do(Submit(spec(notify=("end",), notify_to=("ana@example.net",)))).notes
    assert all(word in note for word, note in zip(words, notes, strict=True))


def test_a_url_that_cannot_be_used_is_named_by_its_place_alone(tmp_path, monkeypatch):
    (tmp_path / "url").write_text("hunter2://secret")
    monkeypatch.delenv("HOOK", raising=False)
    place = f"file:{tmp_path}/url"
    settings = Notifications(place, "example.org", job_webhooks=(place, "env:HOOK", f"{place}.gone"))
    words = "is not like mailto://", "is not one that Apprise can use", "no variable HOOK", "No such file"
    faults = receivers.faults(settings)
    assert all(word in fault and "hunter2" not in fault for word, fault in zip(words, faults, strict=True))
