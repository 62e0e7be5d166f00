import gc
import os
from pathlib import Path

# Workers share the cores, and idle BLAS threads spin. This must be set before NumPy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest

# Tests are dominated by compilation, not by running what was compiled.
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
        " --xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true"
        " --xla_cpu_parallel_codegen_split_count=1"
    )
# Tracing makes millions of objects that live on, which the collector would visit again and again.
gc.set_threshold(100_000, 50, 100)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data_folder():
    return Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def outside_data():
    """The folder of data sets whose licence keeps them out of the project."""
    if "JAXMOM_DATA" not in os.environ:
        pytest.skip("JAXMOM_DATA is not set")
    return Path(os.environ["JAXMOM_DATA"])


@pytest.fixture(autouse=True, scope="module")
def room_to_compile():
    """Compiled code maps memory, and Linux ends a process at 65,530 regions."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_text().count("\n") > 25_000:
        jax.clear_caches()
