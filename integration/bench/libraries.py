"""Installs each library, compiles a benchmark for it, and knows how to start it."""

import os
import shutil
import subprocess
from pathlib import Path

from run import Run

CHECKOUT = Path(__file__).resolve().parents[2]
WORK = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve() / "compare"
PEERS = Path(os.environ.get("MPI_PEERS", Path.home() / ".cache/mpi-peers")).resolve()

CONDA_PACKAGES = {
    "mvapich": ["mvapich"],
    "mpich": ["mpich>=5"],
    "openmpi": ["openmpi>=5", "ucx", "ucc"],
}
OB1 = "--mca pml ob1"
UCX = "--mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
OPEN_MPI_ON_SHM = {
    "openmpi": f"{OB1} --mca btl self,sm",
    "openmpi-ucx": f"{UCX} -x UCX_TLS=self,sm",
}
OPEN_MPI_ON_TCP = {
    "openmpi": f"{OB1} --mca btl self,tcp --mca btl_tcp_if_include lo",
    "openmpi-ucx": f"{UCX} -x UCX_TLS=self,tcp -x UCX_NET_DEVICES=lo",
}
HYDRA = ["-hosts", "127.0.0.1", "-launcher", "fork"]


def call(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def install_peer(name: str) -> Path:
    prefix = PEERS / name
    if (prefix / "bin/mpicc").exists():
        return prefix
    if name in CONDA_PACKAGES:
        command = ["micromamba", "create", "-y", "-c", "conda-forge", *CONDA_PACKAGES[name]]
    else:
        command = ["pip", "install", "--ignore-installed", "impi-rt", "impi-devel"]
    if not shutil.which(command[0]):
        raise ValueError(f"installing {name} needs {command[0]}; put it on the PATH")
    call(*command, "-q", "--prefix", prefix)
    return prefix


def job(run: Run, prefix: Path, *flags: str) -> list[str]:
    """The end of a launcher's command. The same compiler and options serve every library."""
    source = Path(__file__).with_name(run.source())
    program = WORK / f"{source.stem}-{prefix.name}"
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", "-Xlinker", f"-rpath={prefix}/lib"]
    call("gcc", "-O2", f"-DSCALE={run.scale}", source, "-o", program, *paths, *flags)
    return ["-n", str(run.ranks), str(program)]


def ringbell(run: Run, build: Path | None) -> list[str]:
    prefix = WORK / "ringbell"
    call(CHECKOUT / "install", "--prefix", prefix, *([f"--from={build}"] if build else []))
    link = f"RINGBELL_LINK={'tcp' if run.tcp else 'shm'}"
    launcher = [f"{prefix}/bin/ringbell", "run", "--bind-to", "core"]
    return ["env", link, *launcher, *job(run, prefix, "-lmpi_abi")]


def open_mpi(run: Run) -> dict[str, list[str]]:
    prefix = install_peer("openmpi")
    launcher = [f"{prefix}/bin/mpirun", "--allow-run-as-root"]
    if run.is_oversubscribed():
        launcher += "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1".split()
    ending = job(run, prefix, "-lmpi")
    variants = OPEN_MPI_ON_TCP if run.tcp else OPEN_MPI_ON_SHM
    return {name: [*launcher, *flags.split(), *ending] for name, flags in variants.items()}


def intel_mpi(run: Run) -> list[str]:
    prefix = install_peer("intelmpi")
    settings = [f"I_MPI_ROOT={prefix}", "I_MPI_FABRICS=shm"]
    return ["env", *settings, f"{prefix}/bin/mpiexec.hydra", *HYDRA, *job(run, prefix, "-lmpi")]


def mpich_family(run: Run, name: str, *flags: str) -> list[str]:
    prefix = install_peer(name)
    launcher = [f"{prefix}/bin/mpiexec", "-bind-to", "core", *HYDRA]
    return ["env", "UCX_TLS=self,sm", *launcher, *job(run, prefix, *flags)]


def prepare(run: Run, build: Path | None) -> dict[str, list[str]]:
    """Returns the command that runs the benchmark on each library, ringbell's first."""
    commands = {"ringbell": ringbell(run, build), **open_mpi(run)}
    # The others are set up for shared memory only. They also spin without yielding, so an
    # oversubscribed run of them takes minutes.
    if not (run.tcp or run.is_oversubscribed()):
        commands["intelmpi"] = intel_mpi(run)
        commands["mvapich"] = mpich_family(run, "mvapich", "-lmpi")
        commands["mpich"] = mpich_family(run, "mpich", "-DMPI_ABI", "-lmpi_abi")
    return commands
