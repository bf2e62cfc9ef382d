"""GPU discovery and locking, with NVML mocked."""

import os
from types import SimpleNamespace

import pynvml
import pytest
import torch

from cnasv.worker import devices, gpus
from cnasv.worker.devices import IN_USE, DeviceBusyError, DeviceInventory
from cnasv.worker.gpus import _filter_usable_by_torch
from nas_core.training import device_profile

GIB = 1 << 30


@pytest.fixture
def mock_gpus(monkeypatch, tmp_path):
    mock_gpus = {
        f"GPU-{name}123": SimpleNamespace(name=name, used=0, mig=0, processes=[]) for name in "abc"
    }
    stubs = {
        "Init": lambda: None,
        "DeviceGetCount": mock_gpus.__len__,
        "DeviceGetHandleByIndex": lambda index: list(mock_gpus)[index],
        "DeviceGetHandleByUUID": str,
        "DeviceGetUUID": str,
        "DeviceGetMigMode": lambda uuid: [mock_gpus[uuid].mig] * 2,
        "DeviceGetName": lambda uuid: mock_gpus[uuid].name,
        "DeviceGetUtilizationRates": lambda uuid: SimpleNamespace(gpu=40),
        "DeviceGetMemoryInfo": lambda uuid: SimpleNamespace(
            used=mock_gpus[uuid].used, total=24 * GIB
        ),
        "DeviceGetComputeRunningProcesses": lambda uuid: [
            SimpleNamespace(usedGpuMemory=size) for size in mock_gpus[uuid].processes
        ],
    }
    for name, stub in stubs.items():
        assert hasattr(pynvml, f"nvml{name}")
        monkeypatch.setattr(pynvml, f"nvml{name}", stub)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "_filter_usable_by_torch", lambda uuids: uuids)
    monkeypatch.setattr(devices, "GPU_LOCK_DIRECTORY", tmp_path)
    monkeypatch.setattr(devices, "ACQUIRE_TIMEOUT_SECONDS", 0)
    return list(mock_gpus.values())


def get_obstacles(inventory):
    return [reading["obstacle"] for reading in inventory.read_devices()]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("", ""), ("-1", ""), ("2,0", "ca"), ("GPU-b, 0", "ba"), ("1,7,0", "b"), ("GPU-", "")],
)
def test_cuda_visible_devices_is_honoured(setting, expected, mock_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert "".join(name for name, _ in gpus.list_visible_gpus()) == expected


def test_gpu_is_busy_with_another_process_but_not_with_a_desktop(mock_gpus, tmp_path):
    mock_gpus[0].used = GIB
    mock_gpus[0].processes = [GIB]
    mock_gpus[1].used = 20 * GIB
    mock_gpus[2].used = GIB
    mock_gpus[2].processes = [50 << 20, None]
    inventory = DeviceInventory("w", 1, tmp_path)
    assert get_obstacles(inventory) == [IN_USE, IN_USE, None]
    with pytest.raises(DeviceBusyError), inventory.acquire_device(inventory.devices[0]):
        pass


def test_gpus_that_torch_cannot_use_are_not_offered(mock_gpus, tmp_path, monkeypatch):
    monkeypatch.setattr(
        gpus, "_filter_usable_by_torch", _filter_usable_by_torch
    )  # torch finds none of the mocked GPUs.
    assert [device.kind for device in DeviceInventory("w", 2, tmp_path).devices] == ["cpu", "cpu"]


def test_inaccessible_and_mig_gpus_are_skipped(mock_gpus, monkeypatch, caplog):
    def get_name(uuid):
        if uuid == "GPU-a123":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return uuid[4]

    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", get_name)
    mock_gpus[1].mig = 1
    assert gpus.list_usable_gpus() == [("c", "GPU-c123")]
    assert "GPU 0: Insufficient Permissions" in caplog.text
    assert "b, which is partitioned with MIG" in caplog.text


def test_a_gpu_older_than_torchs_kernels_is_not_used(monkeypatch):
    stubs = {
        "is_available": lambda: True,
        "device_count": lambda: 3,
        "get_arch_list": lambda: ["sm_100", "sm_75", "sm_90a", "compute_120"],
        "get_device_capability": [(7, 0), (7, 5), (12, 1)].__getitem__,
    }
    for name, stub in stubs.items():
        monkeypatch.setattr(torch.cuda, name, stub)
    assert (device_profile.list_usable_gpus(), device_profile.get_default_device().type) == (
        [1, 2],
        "cpu",
    )


def test_two_services_on_one_machine_never_take_the_same_gpu(mock_gpus, tmp_path):
    first_inventory, second_inventory = (
        DeviceInventory(name, 1, tmp_path / name) for name in ("ours", "theirs")
    )
    with first_inventory.acquire_device(first_inventory.devices[1]) as lock:
        assert get_obstacles(second_inventory) == [None, IN_USE, None]
        with (
            pytest.raises(DeviceBusyError),
            second_inventory.acquire_device(second_inventory.devices[1]),
        ):
            pass
        mock_gpus[1].used = 20 * GIB
        assert get_obstacles(first_inventory) == [None] * 3
        os.close(lock)
    mock_gpus[1].used = 0
    assert get_obstacles(second_inventory) == [None] * 3
