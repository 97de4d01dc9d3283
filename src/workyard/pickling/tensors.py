"""What PyTorch's own pickles leave out or copy. Nothing here imports it."""

import pickle
import sys
from typing import Any


def is_tensor(item: Any) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return bool(tensor and issubclass(type(item), tensor))


def is_storage(item: Any) -> bool:
    """Whether it is the memory behind a tensor and its views."""
    torch = sys.modules.get("torch")
    return type(item) in (getattr(torch, "TypedStorage", 0), getattr(torch, "UntypedStorage", 0))


def address_of(storage: Any) -> int:
    """Like an `id`. Each view's pickle has another Python object for one storage."""
    return int(vars(storage).get("_untyped_storage", storage)._cdata)


def torch_storage(item: Any) -> Any:
    """The bytes behind a tensor, as a buffer. PyTorch would copy them, and write their address too."""
    if not is_storage(item):
        return None
    import ctypes

    whole = vars(item).get("_untyped_storage", item).cpu()
    content = (ctypes.c_char * whole.nbytes()).from_address(whole.data_ptr())
    vars(content)["owner"] = whole
    return str(vars(item).get("dtype")), pickle.PickleBuffer(content)


def gradient_of(item: Any) -> Any:
    return item.grad if is_tensor(item) and item.is_leaf else None


def with_gradient(tensor: Any, gradient: Any) -> Any:
    tensor.grad = gradient
    return tensor


def with_dtype(storage: Any, dtype: Any) -> Any:
    """Another handle on the same memory."""
    return type(storage)(wrap_storage=storage._untyped_storage, dtype=dtype, _internal=True)
