"""A stand-in for a CUDA card, on which PyTorch's build for CUDA runs with no driver.

Its tensors say that they are on `cuda:0`, so PyTorch and fewsweep take their branches for a GPU,
but the CPU does the arithmetic. Like a card, it refuses mixed devices, NumPy, a CPU's generator,
fused updates of unlike layouts, and more memory than the process is allowed. It shows nothing of
speed, cuDNN, Triton or CUDA graphs, and it counts tensors' bytes with no allocator's overhead.

`plug_in` cannot be undone, so it is for child processes.
"""

import atexit
import ctypes
import os
import warnings
import weakref
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import return_and_correct_aliasing

NAME, CAPABILITY = "Stand-in", (8, 6)
# A file to which each process adds what it has refused, since a caller may swallow the error.
REFUSALS = "STANDIN_REFUSALS"
CARD = torch.device("cuda", 0)

_BETWEEN_DEVICES = ("copy_", "_to_copy")
_WITH_CPU_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_")
_WITH_CPU_SCALARS = ("fill_", "masked_fill", "index_fill", "_foreach_", "_fused_")
# The others, such as `zeros` and `rand`, fill what `empty` gives.
_FACTORIES = (
    *("empty", "empty_strided", "_efficientzerotensor", "scalar_tensor", "eye", "randperm"),
    *("arange", "linspace", "logspace", "tril_indices", "triu_indices"),
)
_kept = []  # what C++ points at


class Memory:
    """The card's memory, as one process sees it."""

    def __init__(self):
        self.total, self.fraction = int(os.environ.get("STANDIN_BYTES", 24 << 30)), 1.0
        self.used = self.peak = self.allocations = 0
        self._storages = weakref.WeakSet()

    def claim(self, storage):
        if storage in self._storages:  # a view
            return
        size = storage.nbytes()
        if self.used + size > self.total * self.fraction:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self._storages.add(storage)
        self.used += size
        self.allocations += 1
        self.peak = max(self.peak, self.used)
        weakref.finalize(storage, self._release, size).atexit = False

    def _release(self, size):
        self.used -= size


memory = Memory()


class CardTensor(torch.Tensor):
    """A tensor with no data of its own, which passes each operation on to `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        memory.claim(host.untyped_storage())
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=CARD, **layout
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        strays = []

        def unwrap(tensor):
            if isinstance(tensor, cls):
                return tensor.host
            strays.append(tensor)
            return tensor

        host_args, host_kwargs = _each_tensor(unwrap, (args, kwargs))
        if not all(_may_stay_on_cpu(stray, operator, name, args) for stray in strays):
            _refuse(f"Expected all tensors to be on the same device, but {name} got cuda and cpu.")
        if name.startswith("_fused_"):
            _check_fused(args, kwargs.get("lr"))
            if torch.is_tensor(kwargs.get("lr")):
                host_kwargs["lr"] = host_kwargs["lr"].double()  # as the CPU's kernel wants it
        if (kwargs.get("device") or CARD).type != "cuda":
            return operator(*host_args, **host_kwargs)
        result = _on_card(operator, *host_args, **host_kwargs)
        if result is not None and operator._schema.is_mutable:
            return return_and_correct_aliasing(operator, args, kwargs, result)
        return result

    # `Module.to` keeps a parameter's identity only if its class has these two.
    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(parts, *unused):
        return CardTensor(parts["host"])

    # The rest would read the tensor's own data.
    def numpy(self, *, force=False):
        if not force:
            _refuse("can't convert cuda:0 device type tensor to numpy.", TypeError)
        return self.host.numpy(force=True).copy()

    def tolist(self):
        return self.host.tolist()

    def __repr__(self):
        return f"{self.host} on {CARD}"

    def __format__(self, spec):
        return self.host.__format__(spec)

    def __deepcopy__(self, memo):
        if id(self) not in memo:
            twin = CardTensor(self.host.clone())
            is_weight = isinstance(self, torch.nn.Parameter)
            memo[id(self)] = torch.nn.Parameter(twin, self.requires_grad) if is_weight else twin
        return memo[id(self)]


def _each_tensor(change, value):
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(
            [_each_tensor(change, v) for v in value]
        )
    if isinstance(value, dict):
        return {key: _each_tensor(change, each) for key, each in value.items()}
    return value


def _on_card(operator, *args, **kwargs):
    """Run an operator on the CPU, and put what it gives on the card."""
    if kwargs.get("generator") is not None:
        _refuse("Expected a 'cuda' device type for generator but found 'cpu'")
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    return _each_tensor(CardTensor, operator(*args, **kwargs))


def _refuse(message, kind=RuntimeError):
    if path := os.environ.get(REFUSALS):
        with Path(path).open("a") as file:
            print(message, file=file)
    raise kind(message)


def _may_stay_on_cpu(tensor, operator, name, args):
    """Whether a card's operator takes this tensor from the CPU."""
    if name in _BETWEEN_DEVICES:
        return True
    if name in _WITH_CPU_INDICES:
        return tensor is not args[0] and (not tensor.ndim or any(tensor is i for i in args[1]))
    takes_scalars = torch.Tag.pointwise in operator.tags or name.startswith(_WITH_CPU_SCALARS)
    is_written = operator._schema.is_mutable and tensor is args[0]
    return takes_scalars and not tensor.ndim and not is_written


def _check_fused(args, rate):
    """A fused optimiser walks each weight, its gradient and its state with one index."""
    if torch.is_tensor(rate) and rate.is_cuda and rate.dtype != torch.float32:
        _refuse(f"A fused optimiser's rate on a card must be float32, and is {rate.dtype}.")
    for weight, *others in zip(*filter(None, args[:4]), strict=True):
        layout = weight.dtype, weight.host.squeeze().stride()
        if any((other.dtype, other.host.squeeze().stride()) != layout for other in others):
            _refuse("params, grads and state must have the same dtype, device and layout")


def _replace_factories():
    """Have each operator that makes a tensor from nothing make ours, when it is asked for CUDA."""
    library = torch.library.Library("aten", "IMPL")
    _kept.append(library)
    for packet in (getattr(torch.ops.aten, name) for name in _FACTORIES):
        for operator in (getattr(packet, overload) for overload in packet.overloads()):
            if any(argument.name == "device" for argument in operator._schema.arguments):
                with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
                    library.impl(operator, partial(_on_card, operator), "CUDA")


def _replace_attention():
    """PyTorch would ask the card which of its kernels to use, so take the plain one."""
    usual = F.scaled_dot_product_attention

    def attention(*args, **kwargs):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return usual(*args, **kwargs)

    F.scaled_dot_product_attention = attention


def _pretend_to_have_a_context():
    """Answer `hasPrimaryContext`, which every backward pass asks of the driver through C++ hooks.

    No setting reaches it, so the hooks' object is pointed at an edited copy of its virtual table.
    That is why the tests run only on the PyTorch that constraints.txt names.
    """
    header, place, word = 2, 4, ctypes.sizeof(ctypes.c_void_p)
    core = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    cuda_hooks = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_size_t))
    hooks = cuda_hooks(("_ZN2at6detail12getCUDAHooksEv", core))()
    original, kind = hooks[0], ctypes.c_size_t * 100
    table = kind.from_buffer_copy(kind.from_address(original - header * word))
    yes = ctypes.CFUNCTYPE(ctypes.c_bool)(lambda: True)
    table[header + place] = ctypes.cast(yes, ctypes.c_void_p).value
    hooks[0] = ctypes.addressof(table) + header * word
    _kept.extend([table, yes])
    atexit.register(hooks.__setitem__, 0, original)


def _answer_for_the_driver():
    def constant(value):
        return lambda *args, **kwargs: value

    done = SimpleNamespace(synchronize=constant(None))
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": NAME,
        "get_device_capability": CAPABILITY,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "current_stream": SimpleNamespace(record_event=constant(done)),
        "get_rng_state": torch.get_rng_state(),
    }
    idle = ("_lazy_init", "synchronize", "empty_cache", "manual_seed_all", "set_rng_state")
    for name, value in (answers | dict.fromkeys(idle)).items():
        setattr(torch.cuda, name, constant(value))
    torch.cuda.is_initialized = lambda: memory.allocations > 0
    torch.cuda.mem_get_info = lambda device=None: (memory.total - memory.used, memory.total)
    torch.cuda.memory_reserved = lambda device=None: memory.used
    torch.cuda.get_per_process_memory_fraction = lambda device=None: memory.fraction
    torch.cuda.set_per_process_memory_fraction = partial(setattr, memory, "fraction")
    torch.cuda.default_generators = (torch.default_generator,)  # which makes the card's draws
    torch.accelerator.current_accelerator = constant(None)
    torch.Tensor.pin_memory = torch.Tensor.clone


def plug_in():
    """Give this process the card."""
    _answer_for_the_driver()
    _replace_factories()
    _replace_attention()
    _pretend_to_have_a_context()
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # or `torch.tensor` would copy past our class
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.enabled = False
