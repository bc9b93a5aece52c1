"""The real nvidia-ml-py, over a stand-in for the driver's C library.

$STAND_IN_NVML is JSON: `init`, an error code, and `cards`, each with a `bus`, a `uuid` and, for any
call, an error code, "hang", or the values to return.
"""

import importlib
import json
import os
import sys
import time

sys.path.remove(os.path.dirname(__file__))
del sys.modules["pynvml"]
pynvml = importlib.import_module("pynvml")

NOT_SUPPORTED = 3
PLAN = json.loads(os.environ["STAND_IN_NVML"])


def _fill(buffer, text):
    buffer.value = (text or "").encode()
    return 0 if text else NOT_SUPPORTED


class Library:
    def nvmlInitWithFlags(self, _flags):
        return PLAN.get("init", 0)

    def nvmlShutdown(self):
        return 0

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = len(PLAN["cards"])
        return 0

    def nvmlDeviceGetHandleByIndex_v2(self, index, _handle):
        self.card = PLAN["cards"][index.value]
        if self.card.get("handle") == "hang":
            time.sleep(600)
        return self.card.get("handle", 0)

    def nvmlDeviceGetPciInfo_v3(self, _handle, info):
        info._obj.bus = self.card["bus"]
        return 0

    def nvmlDeviceGetUUID(self, _handle, buffer, _size):
        buffer.value = self.card["uuid"].encode()
        return 0

    def nvmlSystemGetDriverVersion(self, buffer, _size):
        return _fill(buffer, PLAN.get("driver"))

    def nvmlDeviceGetName(self, _handle, buffer, _size):
        return _fill(buffer, self.card.get("model"))

    def nvmlDeviceGetSerial(self, _handle, buffer, _size):
        return _fill(buffer, self.card.get("serial"))

    def nvmlDeviceGetPerformanceState(self, _handle, _state):
        return self.card.get("state", 0)

    def nvmlDeviceGetFieldValues(self, _handle, _count, values):
        field = values._obj[0]
        assert field.fieldId == pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
        field.nvmlReturn = 0 if "recovery" in self.card else NOT_SUPPORTED
        field.value.uiVal = self.card.get("recovery", 77)
        return 0

    def nvmlDeviceGetTotalEccErrors(self, _handle, kind, period, count):
        assert (kind.value, period.value) == (1, 0)  # uncorrected, volatile
        count._obj.value = self.card.get("ecc", 0)
        return 0

    def nvmlDeviceGetSramEccErrorStatus(self, _handle, status):
        status._obj.bThresholdExceeded = self.card.get("sram", 0)
        return 0

    def nvmlDeviceGetGpuFabricInfo(self, _handle, info):
        info._obj.state, info._obj.status = self.card.get("fabric", (0, 0))
        return 0

    def nvmlDeviceGetRemappedRows(self, _handle, *results):
        for result, value in zip(results, self.card.get("rows", ()), strict=False):
            result._obj.value = value
        return 0 if "rows" in self.card else NOT_SUPPORTED


pynvml.nvmlLib = Library()
