"""llama.cpp, for timing. Its Python package must be built for the host: see the Makefile."""

import ctypes

import gguf
import llama_cpp as llama

CONTEXT = 2304
_SILENCE = llama.llama_log_callback(lambda *_: None)


def as_gguf(net, out):
    """A Llama's weights in f32, with no tokenizer. Their rotary halves are not interleaved."""
    if out.exists():
        return out
    config, writer = net.config, gguf.GGUFWriter(out, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in net.named_parameters():
        array = weight.detach().float().numpy()
        writer.add_tensor(names.get_name(name, (".weight",)), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def opened(path, kind, threads):
    """A call that keeps so many tokens, reads so many more, and then makes so many."""
    llama.llama_log_set(_SILENCE, None)
    llama.llama_backend_init()
    if not (out := path.with_suffix(f".{kind}.gguf")).exists():
        how = llama.llama_model_quantize_default_params()
        how.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
        llama.llama_model_quantize(bytes(path), bytes(out), ctypes.byref(how))
    settings = llama.llama_model_default_params()
    model = llama.llama_model_load_from_file(bytes(out), settings)
    options = llama.llama_context_default_params()
    options.n_ctx, options.n_threads = CONTEXT, threads
    options.n_threads_batch = threads
    context = llama.llama_init_from_model(model, options)

    def generate(kept, prompt, new):
        llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, kept, -1)
        for count in [prompt] + [1] * (new - 1):
            tokens = (llama.llama_token * count)(*range(1000, 1000 + count))
            if llama.llama_decode(context, llama.llama_batch_get_one(tokens, count)):
                raise RuntimeError("llama.cpp could not decode")

    return generate
