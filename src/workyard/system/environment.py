"""The program's environment as it travels, and which variables stay the worker's.

It travels as one string of bytes, laid out like /proc/PID/environ, so that it costs a spec only a copy.
"""

import functools
import re
from collections.abc import Mapping

_NODE_AND_JOB = rb"""
    HOST | HOSTNAME | TMP | TEMP | TMPDIR | DISPLAY | XAUTHORITY | KRB5CCNAME | DBUS_SESSION_BUS_ADDRESS
    | SSH_(AGENT_PID|AUTH_SOCK|CLIENT|CONNECTION|TTY) | XDG_(RUNTIME_DIR|SESSION_\w+)
    | \w+_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | ZE_AFFINITY_MASK
    | (SLURMD?|PBS|LSB|LSF|SGE|_CONDOR|FLUX|PMIX?|KUBERNETES)_\w+ | ENVIRONMENT | NCPUS | NSLOTS | NHOSTS
    | JOB_ID | JOB_NAME | PE_HOSTFILE | (APPTAINER|SINGULARITY)_(CONTAINER|NAME)
    | WORKYARD_(WORKSPACE|FACTORY|JOB|TICKET_FILE)
"""
_SEARCH_PATHS = rb"""
    PATH | LD_LIBRARY_PATH | LD_PRELOAD | LIBRARY_PATH | CPATH | C(PLUS)?_INCLUDE_PATH | PKG_CONFIG_PATH
    | CMAKE_PREFIX_PATH | MANPATH | INFOPATH | PYTHON(PATH|HOME|USERBASE) | VIRTUAL_ENV
    | CONDA_(PREFIX\w*|DEFAULT_ENV|SHLVL) | PERL5?LIB | R_HOME | R_LIBS(_USER|_SITE)? | CLASSPATH | JAVA_HOME
    | JULIA_(DEPOT|LOAD)_PATH | NODE_PATH | RUBYLIB | GEM_(HOME|PATH) | MATLABPATH | CUDA_(HOME|PATH)
    | MODULEPATH | LOADEDMODULES | _LMFILES_ | _ModuleTable\w+ | __(LMOD|MODULES)_\w+
"""


def is_workers_own(name: bytes) -> bool:
    """Whether a variable describes the node, the job, or where software is."""
    return bool(re.fullmatch(_NODE_AND_JOB + b"|" + _SEARCH_PATHS, name, re.VERBOSE))


def search_paths(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that say where software is."""
    pattern = re.compile(_SEARCH_PATHS.decode(), re.VERBOSE | re.ASCII)
    return {name: value for name, value in variables.items() if pattern.fullmatch(name)}


def pack(variables: Mapping[bytes, bytes]) -> bytes:
    """Never empty, since that means no environment at all."""
    return b"\0".join(map(b"=".join, variables.items())) + b"\0"


@functools.lru_cache(maxsize=16)
def unpack(packed: bytes) -> Mapping[bytes, bytes]:
    return {
        name: value for name, _, value in (entry.partition(b"=") for entry in packed.split(b"\0")) if name
    }


@functools.lru_cache(maxsize=16)
def names_in(packed: bytes) -> tuple[bytes, ...]:
    """Those of the variables that would travel."""
    return tuple(name for name in unpack(packed) if not is_workers_own(name))
