"""Make a mixture-of-experts GGUF from a dense Llama one. Every expert is a copy, so it answers as the original does."""

import re

import gguf
import numpy as np

EXPERTS, EXPERTS_USED = 4, 2


def with_experts(source, target):
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(target, "llama")
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(EXPERTS_USED)
    random = np.random.default_rng(0)
    for tensor in reader.tensors:
        name, data = tensor.name, tensor.data
        if dense := re.fullmatch(r"(blk\.\d+\.ffn_(up|down|gate))\.weight", name):
            name, data = f"{dense[1]}_exps.weight", np.stack([data] * EXPERTS)
            if dense[2] == "gate":
                router = random.normal(0, 0.02, (EXPERTS, tensor.shape[0])).astype(np.float32)
                writer.add_tensor(f"{dense[1]}_inp.weight", router)
        writer.add_tensor(name, data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target
