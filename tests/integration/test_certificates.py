"""A certificate gets the same verdict on every Python, and one that is accepted serves every client."""

import json
import re
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme
from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from jobtrail.events.profile import find_profile
from jobtrail.program import main
from jobtrail.services.admin.bus.certificates import Certificate
from tests.support.cluster import certify, loopback_addresses

CHECKOUT = Path(__file__).parents[2]
FIRST_RELEASE = "86b7d10"
FILES = ("cert.pem", "key.pem", "ca.pem")
OPTIONS = ("--tls-cert", "cert.pem", "--tls-key", "key.pem", "--tls-ca", "ca.pem")


def write_site_certificate(folder, without):
    """For localhost, under an authority. The pair is faultless but for the one thing that it is made without."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, now = x509.Name.from_rfc4514_string("CN=site"), datetime.now(UTC)

    def signed(name, subject_key, extensions):
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        builder = x509.CertificateBuilder(issuer, subject, subject_key.public_key(), x509.random_serial_number())
        for label, (extension, critical) in extensions.items():
            if label != without:
                builder = builder.add_extension(extension, critical)
        builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + timedelta(days=1))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    of_authority = {
        "basicConstraints": (x509.BasicConstraints(True, None), without != "critical"),
        "keyUsage": (signs_certificates, True),
        "subjectKeyIdentifier": (x509.SubjectKeyIdentifier.from_public_key(ca_key.public_key()), False),
    }
    of_server = {
        "subjectAltName": (x509.SubjectAlternativeName([x509.DNSName("localhost")]), False),
        "authorityKeyIdentifier": (x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False),
    }
    (folder / "ca.pem").write_bytes(signed("site", ca_key, of_authority))
    (folder / "cert.pem").write_bytes(signed("localhost", key, of_server))
    (folder / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def bare_nats(pool, profile):
    argv = [sys.executable, CHECKOUT / "examples/bare_nats.py", profile, "true"]
    return subprocess.run(argv, cwd=pool.work, capture_output=True, text=True, timeout=60)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JOBTRAIL_HOME", "pool")
    return tmp_path


@pytest.mark.skipif(ssl.OPENSSL_VERSION_INFO < (3,), reason="an older OpenSSL does not look for these flaws")
@pytest.mark.parametrize("command", ["deploy pool --server localhost", "up --detach --listen localhost"])
@pytest.mark.parametrize(
    ("without", "flaw"),
    [
        ("keyUsage", "CA cert does not include key usage extension"),
        ("critical", "Basic Constraints of CA cert not marked critical"),
        ("subjectKeyIdentifier", "Missing Subject Key Identifier"),
        ("authorityKeyIdentifier", "Missing Authority Key Identifier"),
    ],
)
def test_what_only_newer_pythons_refuse_is_refused_with_its_flaw_and_the_way_out(desk, command, without, flaw):
    write_site_certificate(desk, without)
    done = CliRunner().invoke(main, [*command.split(), *OPTIONS], catch_exceptions=False)
    assert done.exit_code == 2
    assert flaw in done.stderr and without in done.stderr.partition("issued again")[2]
    assert not Path("pool").exists()


def test_a_faultless_site_certificate_is_accepted(desk):
    write_site_certificate(desk, without=None)
    assert Certificate.read(*map(Path, FILES), "localhost", for_routes=True).authority == Path("ca.pem").read_text()


@pytest.mark.parametrize("host", ["head.test", "127.0.0.1"])
def test_our_self_signed_certificate_passes_the_same_check(desk, host):
    made = Certificate.self_signed(host)
    made.install(desk)
    assert Certificate.read(*map(Path, FILES), host) == made


@pytest.mark.slow
def test_the_recipe_in_the_manual_makes_a_certificate_for_three_servers(desk):
    recipe = re.search(r"```sh\n(mkdir -p tls\n.*?)```", (CHECKOUT / "docs/operations.md").read_text(), re.S)[1]
    subprocess.run(["sh", "-ec", recipe], check=True, capture_output=True)
    files = [option if option.startswith("-") else f"tls/{option}" for option in OPTIONS]
    command = ["deploy", "pool", "--server=bus1", "--server=bus2", "--server=bus3"]
    assert CliRunner().invoke(main, [*command, *files], catch_exceptions=False).exit_code == 0
    assert find_profile("pool/profile.json").tls_ca == Path("tls/cert.pem").read_text()


@pytest.mark.slow
def test_an_authority_that_is_no_root_serves_the_pool_and_a_bare_nats_client(new_pool, tmp_path):
    [address] = loopback_addresses(1)
    options = certify(tmp_path, address, authority=trustme.CA().create_child_ca())
    new_pool.up("--cpus", 1, "--listen", address, *options)
    done = bare_nats(new_pool, new_pool.profile_path)
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr
    new_pool.run("wait", 1)


@pytest.mark.slow
def test_a_home_and_a_profile_from_the_first_release_still_work_over_tls(new_pool, tmp_path):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip("these sources come without their history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    old = {"PYTHONPATH": str(tmp_path)}
    where = [sys.executable, "-c", "import jobtrail.events as it; print(it.__file__)"]
    imported = subprocess.check_output(where, cwd=new_pool.work, env=new_pool.env | old, text=True)
    assert Path(imported).is_relative_to(tmp_path)

    [address] = loopback_addresses(1)
    new_pool.run("up", "--detach", "--no-worker", "--listen", address, "--tls", env=old)
    new_pool.run("submit", "--", "true", env=old)
    new_pool.run("down", env=old)
    profile = tmp_path / "handed-out.json"
    profile.write_bytes(new_pool.profile_path.read_bytes())
    assert json.loads(profile.read_bytes())["servers"][0].startswith("tls://")

    new_pool.up("--cpus", 1)
    done = bare_nats(new_pool, profile)
    assert (done.returncode, done.stdout) == (0, "2\n"), done.stderr
    new_pool.run("wait", 1, 2, env={"JOBTRAIL_PROFILE": str(profile)})
