"""Installs each library, compiles mpibench.c for it, and knows how to start it."""

import os
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
WORK = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve() / "compare"
PEERS = Path(os.environ.get("MPI_PEERS", WORK)).resolve()

UCX = "--mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
# GID 1 is the device's IPv4 address.
RXE = "-x UCX_TLS=self,rc_verbs,ud_verbs -x UCX_NET_DEVICES=rxe0:1 -x UCX_IB_GID_INDEX=1"
OPEN_MPI_FLAGS = {
    "openmpi": "--mca pml ob1 --mca btl self,sm",
    "openmpi-ucx": f"{UCX} -x UCX_TLS=self,sm",
    "openmpi-verbs": f"{UCX} {RXE}",
}


def run(*command: str | Path) -> None:
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)


def install_peer(name: str, *packages: str) -> Path:
    prefix = PEERS / name
    if not (prefix / "bin/mpiexec").exists():
        if not shutil.which("micromamba"):
            raise ValueError(f"{name} comes from conda-forge; put micromamba on the PATH")
        run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *packages)
    return prefix


def compile_for(prefix: Path, *flags: str) -> str:
    """The same compiler and options serve every library."""
    program = WORK / f"mpibench-{prefix.name}"
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", "-Xlinker", f"-rpath={prefix}/lib"]
    run("cc", "-O2", Path(__file__).with_name("mpibench.c"), "-o", program, *paths, *flags)
    return str(program)


def ringbell(ranks: int, rxe: bool, build: Path | None) -> list[str]:
    prefix = WORK / "ringbell"
    run(CHECKOUT / "install", "--prefix", prefix, *([f"--from={build}"] if build else []))
    settings = ["RINGBELL_LINK=verbs", "RINGBELL_SOFT_NICE=19"] if rxe else ["RINGBELL_LINK=shm"]
    program = compile_for(prefix, "-lmpi_abi")
    return ["env", *settings, f"{prefix}/bin/ringbell", "run", "-n", str(ranks), program]


def open_mpi(variant: str, ranks: int, oversubscribed: bool) -> list[str]:
    prefix = install_peer("openmpi", "openmpi>=5", "ucx", "ucc")
    flags = f"--allow-run-as-root {OPEN_MPI_FLAGS[variant]} -n {ranks}"
    if oversubscribed:
        flags += " --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
    return [f"{prefix}/bin/mpirun", *flags.split(), compile_for(prefix, "-lmpi")]


def mpich(ranks: int) -> list[str]:
    prefix = install_peer("mpich", "mpich>=5")
    flags = f"-hosts 127.0.0.1 -launcher fork -bind-to core -n {ranks}"
    program = compile_for(prefix, "-DMPI_ABI", "-lmpi_abi")
    return ["env", "UCX_TLS=self,sm", f"{prefix}/bin/mpiexec", *flags.split(), program]


def is_oversubscribed(ranks: int) -> bool:
    return ranks > len(os.sched_getaffinity(0))


def prepare(ranks: int, rxe: bool, build: Path | None) -> dict[str, list[str]]:
    """Returns the command that runs mpibench on each library, ringbell's first."""
    oversubscribed = is_oversubscribed(ranks)
    commands = {"ringbell": ringbell(ranks, rxe, build)}
    for variant in ["openmpi-verbs"] if rxe else ["openmpi", "openmpi-ucx"]:
        commands[variant] = open_mpi(variant, ranks, oversubscribed)
    # MPICH spins without yielding, so an oversubscribed run of it takes minutes.
    if not (rxe or oversubscribed):
        commands["mpich"] = mpich(ranks)
    return commands
