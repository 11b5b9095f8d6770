"""The notifier of one local pool, with a real mail server and a real web server. The tests run in order."""

import json
import os
import signal
from types import SimpleNamespace

import pytest

from tests.support.pool import LocalPool
from tests.support.receivers import MailServer, WebServer
from tests.support.waiting import wait_until

POLICY = """
[notifications]
mail = "file:{folder}/mail.url"
domain = "example.org"
allowed_domains = ["example.net"]
job_webhooks = ["{web}/dead?rto=600", "env:JOBS_HOOK"]
admin_mailboxes = ["ops"]
admin_webhooks = ["{web}/admins"]
large_removal = 50
interval = "1s"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A running pool with one old job, which is then given a policy with notifications."""
    folder = tmp_path_factory.mktemp("pool")
    with MailServer() as smtp, WebServer() as web, LocalPool(folder) as pool:
        pool.env |= {"JOBS_HOOK": f"{web.url}/jobs", "no_proxy": "*"}
        (folder / "mail.url").write_text(f"{smtp.url}\n")
        (folder / "policy.toml").write_text(POLICY.format(folder=folder, web=web.url))
        with pool.up("--cpus", 4).connect_sync() as client:
            old = client.submit(["true"], notify="end", notify_to="old", cwd=pool.work)
            client.wait(old.id)
            queued = client.submit(["true"], notify="end", notify_to="queued", hold=True, cwd=pool.work)
            parts_before = set(pool.pids())
            client.apply_config(folder / "policy.toml")

            def submit(script="true", **options):
                return client.submit(["sh", "-c", script], cwd=pool.work, **options).id

            yield SimpleNamespace(**locals())
        print(pool.logs())


def mails(site, address, count=1):
    return wait_until(lambda: len(found := site.smtp.to(address)) >= count and found)


def test_it_starts_with_its_policy_and_tells_no_old_history(site):
    assert "notifier" not in site.parts_before
    assert site.old.notes == ("no mail will be sent, as the pool's policy has no [notifications] for jobs",)
    site.client.release(site.queued.id)
    [mail] = mails(site, "queued@example.org")
    assert mail["Subject"].startswith(f"[jobtrail] job {site.queued.id} (true)")
    assert site.smtp.mails == [mail]


def test_an_array_gives_one_digest_with_the_sentence_of_why(site):
    script = "#!/bin/sh\n#SBATCH --array=1-4\n#SBATCH --mail-type=END,FAIL\n#SBATCH --mail-user=ana@example.net\n"
    (site.pool.work / "sweep.sbatch").write_text(script + '[ "$SLURM_ARRAY_TASK_ID" != 3 ] || exit 7\n')
    done = site.pool.run("submit", "sweep.sbatch")
    [mail] = mails(site, "ana@example.net")
    number = done.stdout.split()[-1]
    assert "mail" not in done.stderr
    assert mail["Subject"].endswith("has ended: 1 failed, 3 completed")
    assert site.client.why(f"{number}.3").summary in [line.strip() for line in mail.get_content().splitlines()]


def test_a_dead_receiver_delays_no_other(site):
    number = site.submit("exit 1", notify="fail", notify_to="prompt")
    mails(site, "prompt@example.org")
    [post] = wait_until(lambda: [each for each in site.web.at("/jobs") if f"job {number} " in each["title"]])
    assert post["type"] == "failure"
    assert len(site.web.at("/dead")) == 1  # the very first message, which still waits for its answer


def test_a_users_text_makes_no_header_recipient_or_markup(site):
    name = "<b>x</b> =?utf-8?q?=0ABcc:_eve?= @all"
    number = site.submit(name=name, notify="end", notify_to="text", hold=True)
    site.client.remove(number, reason="no\r\nBcc: eve@example.net\r\n\r\n.\r\n&to=eve@example.net")
    [mail] = mails(site, "text@example.org")
    assert (mail.recipients, mail["Bcc"], mail.get_content_type()) == (["text@example.org"], None, "text/plain")
    assert name.replace("=?", "= ?") in mail["Subject"]
    assert [line for line in mail.get_content().splitlines() if line.startswith(("Bcc", ".", "&"))] == []
    [post] = wait_until(lambda: [each for each in site.web.at("/jobs") if f"job {number} " in each["title"]])
    assert "@all" not in post["title"] + post["message"] and post["attachments"] == []


def test_an_edit_can_ask_for_mail_and_a_barred_domain_gets_none(site):
    number = site.submit(hold=True)
    [note] = site.client.edit(number, notify="end", notify_to="eve@example.com").notes
    site.client.release(number)
    [mail] = mails(site, note.split()[-1])
    assert f"job {number} " in mail["Subject"] and site.smtp.to("eve@example.com") == []


def test_admins_hear_of_a_large_removal(site):
    site.client.remove(site.submit(array="1-49", hold=True))
    site.client.remove(site.submit(array="1-50", hold=True), reason="tidying")
    [mail], [post] = mails(site, "ops@example.org"), wait_until(lambda: site.web.at("/admins"))
    assert mail["Subject"] == post["title"] and mail["Subject"].endswith("has removed 50 jobs")
    assert "tidying" in mail.get_content()


def test_a_kill_neither_drops_nor_repeats(site):
    site.smtp.refused.add("late@example.org")
    site.submit(notify="end", notify_to="late")
    half_done = site.submit(array="0-1", hold=True, notify="end", notify_to="half")
    site.client.remove(f"{half_done}.0")

    def warnings():
        return " ".join(json.loads(site.pool.run("status", "--json").stdout)["warnings"])

    wait_until(lambda: "cannot send to late@example.org" in warnings())
    before = list(site.smtp.mails)
    os.kill(site.pool.pids()["notifier"], signal.SIGSTOP)
    site.smtp.refused.clear()
    site.client.release(f"{half_done}.1")
    site.client.wait(half_done)
    site.pool.kill("notifier")

    [digest], [late] = mails(site, "half@example.org"), mails(site, "late@example.org")
    assert digest["Subject"].endswith("1 removed, 1 completed")
    site.submit(notify="end", notify_to="last")
    [last] = mails(site, "last@example.org")
    assert sorted(map(id, site.smtp.mails)) == sorted(map(id, [*before, digest, late, last]))


def test_it_is_stopped_with_its_policy(site):
    (site.folder / "none.toml").write_text("")
    site.web.stop_stalling()
    site.client.apply_config(site.folder / "none.toml")
    wait_until(lambda: "notifier" not in site.pool.pids())
    assert set(site.pool.pids()) == site.parts_before
