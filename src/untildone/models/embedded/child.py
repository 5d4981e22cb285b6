"""The model's own process: llama.cpp's server, until the parent closes our standard input.

It reads its settings as one line of JSON, so that the key is in no list of processes, and answers
with its address. The pipe closes however the parent ends, even by SIGKILL.
"""

import json
import os
import sys
from typing import Any

BATCH = 128  # as fast as more on a CPU, and a cancelled request frees its slot sooner
WARNINGS = 2


def parameters(settings: dict[str, Any]) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["model"]
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [settings["key"]]
    params.ui, params.warmup, params.verbosity = False, False, WARNINGS
    params.n_ctx, params.n_parallel = settings["context"], settings["slots"]
    params.n_batch = params.n_ubatch = BATCH
    # One pool for all slots, so that a lone request may use the whole context.
    params.kv_unified = True
    # The parent decides what each slot holds. The server's own cache would take up to 8 GiB.
    params.cache_ram_mib, params.cache_idle_slots = 0, False
    params.slot_save_path = settings["prefixes"] + os.sep
    processor = xllamacpp.ggml_backend_dev_type.GGML_BACKEND_DEVICE_TYPE_CPU
    if all(device["type"] == processor for device in xllamacpp.get_device_info()):
        # On a CPU, flash attention writes a reply at about half the speed after a long prompt.
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    if threads := settings["threads"]:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    return params


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever llama.cpp prints belongs in the log
    import xllamacpp

    server = xllamacpp.Server(parameters(settings))
    try:
        print(server.listening_address, file=answer, flush=True)
        sys.stdin.read()
    finally:
        os._exit(0)  # an orderly end would wait for the request in hand


if __name__ == "__main__":
    main()
