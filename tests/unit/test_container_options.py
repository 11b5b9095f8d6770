"""How the job files of each scheduler name a container."""

import re

import pytest

from jobtrail.client.submitting import draft
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import Transfer
from jobtrail.jobfiles import htcondor, pbs, slurm
from jobtrail.jobfiles.model import BadJobFile
from tests.support.submit_files import folder, jobs, read  # noqa: F401


def sbatch(options):
    return slurm.read(f"#!/bin/sh\n#SBATCH {options}\ntrue\n", "job.sh", [])


def submit_file(text):
    return read(f"{text}\nqueue")


@pytest.mark.parametrize(
    ("options", "image"),
    [
        ("--container-image=debian:13", "docker://debian:13"),
        ("--container-image=nvcr.io#nvidia/pytorch:25.01-py3", "docker://nvcr.io/nvidia/pytorch:25.01-py3"),
        ("--container-image='docker://ana@lab.example:5005#g/i' # ours", "docker://lab.example:5005/g/i"),
        ("--container-image=nvcr.io/nvidia/cuda@sha256:ab", "docker://nvcr.io/nvidia/cuda@sha256:ab"),
        (r"--container-image nvcr.io\#a", "docker://nvcr.io/a"),
        ("--container-image=debian@sha256:ab", "docker://debian@sha256:ab"),
        ("--container-image=./a#b.sqsh", "./a#b.sqsh"),
        ("--container-image images/a.sif", "images/a.sif"),
        ("--container-image=oras://lab.example/a:1", "oras://lab.example/a:1"),
        ("--container=docker://debian", "docker://debian"),
        ("--container=a.sif", "a.sif"),
        ("--container=data", "data/rootfs"),
        ("-J '#1' # --container-image=debian", None),
    ],
)
def test_slurms_images(options, image, tmp_path):
    (tmp_path / "data/config.json").write_text('{"root": {"path": "rootfs"}}')
    assert sbatch(options).command.spec.container == image


def test_the_mounts_of_pyxis():
    file = sbatch("--container-image=a --container-mounts=/a,/b:/c,./d:/e:ro+rprivate,/f:/g:rw")
    assert (file.command.spec.container_mounts, file.notes) == (("/a", "/b:/c", "./d:/e:ro", "/f:/g"), [])
    assert sbatch("--container-mounts=/a").notes == [
        "job.sh, line 2: --container-mounts has no effect without --container-image"
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--container-image=dockerd://debian", "cannot be fetched from dockerd://"),
        ("--container-image='a#b#c'", "is not a path, or like"),
        ("--container-image='two words'", "is not the address of an image"),
        ("--container-image=a --container=b", "does not go with --container"),
        ("--container-image=a --container-mounts=/a:b", "is not like /data"),
        ("--container-image=a --container-mounts=/a:/b:noexec", "the flag noexec"),
        ("--container-name=kept", "needs --container-image"),
        ("--container-workdir=/a", "--container-workdir is not supported"),
        ("--container=data", "config.json does not name the bundle's root"),
    ],
)
def test_what_slurm_cannot_have(options, cause, tmp_path):
    (tmp_path / "data/config.json").write_text("[]")
    with pytest.raises(BadJobFile, match=f"^job.sh, line 2: .*{re.escape(cause)}"):
        sbatch(options)


@pytest.mark.parametrize(("name", "image"), [("debian:13", "docker://debian:13"), ("a.sif", "{}/a.sif")])
def test_the_image_of_pbs_pro(name, image, tmp_path):
    assert pbs.read(f"#PBS -l container_image={name}\ntrue", "a").command.spec.container == image.format(tmp_path)


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("universe = docker\ndocker_image = debian:13", "docker://debian:13"),
        ("universe = container\ndocker_image = docker://debian", "docker://debian"),
        ("universe = Container\ncontainer_image = docker://debian", "docker://debian"),
        ("container_image = file:///images/a.sif", "/images/a.sif"),
        ("container_image = a.sif\ninitialdir = data\ntransfer_container = false", "{}/data/a.sif"),
        ('+SingularityImage = "/cvmfs/lab/debian:13"', "/cvmfs/lab/debian:13"),
        ('MY.SingularityImage = "/cvmfs/lab/debian"', "/cvmfs/lab/debian"),
        ('+ApptainerImage = strcat("/images/", V)\n+V = "a.sif"', "/images/a.sif"),
        ('+SingularityImage = "./a.dat"\ntransfer_input_files = data/a.dat', "{}/data/a.dat"),
        ('+WantDocker = true\n+DockerImage = "debian"', "docker://debian"),
        ('+SingularityImage = ""\n+WantDocker = false', None),
    ],
)
def test_htcondors_images(text, image, tmp_path):
    assert submit_file(text).command.spec.container == (image and image.format(tmp_path))


def test_each_job_may_have_its_own_image_and_a_missing_one_is_noted(tmp_path):
    (tmp_path / "0.sif").touch()
    file = read("container_image = $(Process).sif\nqueue 2")
    assert [spec.container for spec, _ in jobs(file)] == [f"{tmp_path}/0.sif", f"{tmp_path}/1.sif"]
    [note] = file.notes
    assert f"container_image names {tmp_path}/1.sif, which is missing" in note


@pytest.mark.parametrize(
    ("text", "program", "is_copied"),
    [
        ("docker_image = a\nexecutable = run.sh", "{}/run.sh", True),
        ("docker_image = a\nexecutable = /opt/in-the-image", "/opt/in-the-image", False),
        ("docker_image = a\nexecutable = /bin/sh\ntransfer_executable = true", "/bin/sh", True),
        ("docker_image = a\nexecutable = python3\ntransfer_executable = false", "python3", False),
        ("docker_image = a", "/.singularity.d/runscript", False),
        ('+SingularityImage = "docker://a"\nexecutable = /bin/sh', "/bin/sh", True),
    ],
)
def test_the_program_may_be_in_the_image(text, program, is_copied, tmp_path):
    spec = htcondor.read(f"{text}\narguments = x\nshould_transfer_files = yes\nqueue", "job.sub").command.spec
    assert (spec.argv, spec.transfer) == ((program.format(tmp_path), "x"), Transfer(executable=is_copied))


def test_the_container_has_its_target_folder_and_a_program_from_elsewhere(tmp_path):
    spec = submit_file("docker_image = a\ncontainer_target_dir = /srv\ninitialdir = data").command.spec
    assert spec.container_mounts == (".:/srv", f"{tmp_path}/run.sh:{tmp_path}/run.sh:ro")
    assert submit_file("docker_image = a").command.spec.container_mounts == ()


def test_a_job_with_an_image_needs_no_attribute_that_names_a_runtime():
    text = "requirements = (HAS_SINGULARITY == True) && TARGET.HasDocker && Cpus > 1"
    assert submit_file(f"docker_image = a\n{text}").command.spec.requirements == "Cpus > 1"
    assert "HasDocker" in submit_file(text).command.spec.requirements


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("universe = docker", "needs an image; name it in docker_image"),
        ("+DockerImage = debian", "in double quotes"),
        ("+WantContainer = true", "needs an image"),
        ("container_image = osdf:///a.sif", "cannot be fetched from osdf://"),
        ("container_image = a.$(Cluster).sif", "not known until"),
        ("docker_image = a\ncontainer_image = b", "names another image than container_image"),
        ("container_image = a\nuniverse = local", "universe = local"),
        ("container_target_dir = srv\ndocker_image = a", "not an absolute path"),
        ("container_service_names = web", "no port is mapped"),
        ('+WantOS = "el9"', "name one in container_image"),
    ],
)
def test_what_htcondor_cannot_have(text, cause):
    with pytest.raises(BadJobFile, match=f"^job.sub, line 2: {re.escape(text.split()[0])}.*{re.escape(cause)}"):
        submit_file(text)


def test_an_empty_image_is_refused_and_does_not_run_on_the_host():
    with pytest.raises(Invalid, match="--container names no image"):
        draft(["true"], {"container": ""})
