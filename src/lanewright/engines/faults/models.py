"""Fetching a model, reading it, and the files that go with it."""

from functools import partial

from lanewright.engines.base import LogRule

_broad = partial(LogRule, broad=True)

RULES = (
    # Fetching
    LogRule(
        r"error downloading or loading vocab file",
        "gpt-oss downloads a vocabulary as it starts, and that is out of reach",
        "put o200k_base.tiktoken in a folder, and point TIKTOKEN_ENCODINGS_BASE at it",
    ),
    LogRule(
        r"GatedRepoError|(access|is a) gated repo|model is private or does not exist|GET failed \(40[13]\)",
        "the hub refused the model",
        "accept its terms on the hub, and set HF_TOKEN to a token of that account",
    ),
    _broad(
        r"CERTIFICATE_VERIFY_FAILED|x509: |SSL (peer certificate|server verification)",
        "the hub's certificate was not trusted, most often because a proxy replaces it",
        "add the proxy's certificate to the system's or the container's, and point SSL_CERT_FILE at it",
    ),
    _broad(
        r"429 Client Error|Too Many Requests for url",
        "the hub is limiting this address's requests",
        "set HF_TOKEN; or download the model once, and set HF_HUB_OFFLINE=1",
    ),
    _broad(
        r"couldn't connect to 'http|(LocalEntryNotFound|NameResolution|Proxy)Error|OfflineModeIsEnabled|no such host"
        r"|failure in name resolution|Name or service not known|[Nn]etwork is unreachable|HTTPSConnectionPool"
        r"|max retries exceeded|TLS handshake timeout|pull model manifest: Get|server misbehaving|CAS service error"
        r"|(?i:could(n't| not) (resolve host|establish connection))|Get \\?\"https:|IncompleteRead",
        "the model could not be downloaded: the hub is out of reach, and it is not in the cache",
        "check DNS and HTTPS_PROXY where the engine runs; or download the model first, and give its local path",
    ),
    LogRule(
        r"(Repository|Revision)NotFoundError|Repo id must|Invalid repository ID|is not a local folder and"
        r"|Can't load the configuration of|does not appear to have a file named|Cannot find any model weights"
        r"|failed to open GGUF file(?!.*Permission denied)|No supported config format"
        r"|pull model manifest: file does not exist|failed to load GGUF split|GET failed \(404\)"
        r"|no GGUF files found in|No model architectures are specified"
        r"|(Error|error).{0,80}(No such file or directory: \S+\.(safetensors|gguf)|open \S+blobs\S+ no such file)",
        "the model, or one of its files, is missing or unreadable under that name",
        "check the name or path as the engine sees it, and any mounts; a private model needs HF_TOKEN",
    ),
    LogRule(
        r"not within the file bounds|invalid (file )?magic|failed to read (tensor|magic|header|key-value)"
        r"|digest mismatch|SafetensorError|Error while deserializing header|PytorchStreamReader failed"
        r"|unexpectedly reached end of file|invalid load key|is not a valid JSON file"
        r"|Value error, Expecting value: line 1 column 1",
        "a model file is cut short or damaged, or is only a Git LFS pointer or another format",
        "{refetch}, and compare its size with the source's",
    ),
    # Reading
    LogRule(
        r"requires a newer version of Ollama|unknown model architecture: .?(?!clip)\w|unknown pre-tokenizer"
        r"|Model architectures .{0,200} are not supported|does not recognize this architecture|has no SGLang impl"
        r"|[Uu]nsupported (model )?architecture|with architecture \S+ is not supported|Unrecognized (model in|config)"
        r"|(invalid|unknown) (ggml )?type \d+|of type \d+ .{0,60}block size|Unknown quantization method"
        r"|no longer (supported by this software|compatible with your)|unsupported by your version",
        "this build does not know the model, or its kind of quantisation",
        "use a newer {build}, or the fork that the model's page names; {newer_transformers}",
    ),
    LogRule(
        r"unknown model architecture: .?clip|CLIP cannot be used as main model",
        "a projector was given as the model",
        "give the language model's file as the model; {projector}",
    ),
    LogRule(
        r"(?i:unknown projector type)|don't support projector",
        "this build does not know the model's projector",
        "use a newer {build}; or {no_projector}",
    ),
    LogRule(
        r"mismatch between text model|clip_init: failed to load|Failed to load CLIP model|failed to load multimodal",
        "the projector could not be loaded: it is missing, damaged, or made for another model",
        "use the projector that was published with this very model; or {no_projector}",
    ),
    LogRule(
        r"missing tensor|wrong number of tensors|has wrong shape|tensor '\S+' not found|key not found in model"
        r"|error loading model (hyperparameters|vocabulary)|has wrong (array length|type)",
        "the GGUF's tensors or metadata are not what this build expects: a newer, older or other program converted it",
        "use a newer {build}; if it is the newest, fetch a GGUF that was converted for it",
    ),
    LogRule(
        r"no module or parameter named|weights were not initialized from|size mismatch for|loaded_weight\.(shape|size)"
        r"|KeyError: .[\w.]+\.\w*(weight|bias|scale|absmax|qzeros|g_idx|_proj)|Attempted to load weight"
        r"|start \(\d+\) \+ length \(\d+\) exceeds dimension",
        "the checkpoint's tensors are not those that this build expects for its architecture and quantisation",
        "use a newer {build}, or a checkpoint that was made for it; `lanewright checkpoint diff` shows how it differs "
        "from the original",
    ),
    LogRule(
        r"illegal split file|must be loaded with the first split|sharded GGUF",
        "the model is split over several files, and was not given as the engine needs",
        "give its first part, or join the parts with `llama-gguf-split --merge`",
    ),
    _broad(
        r"trust.remote.code|contains custom code",
        "the model comes with its own code, which the engine does not run unasked",
        "read that code, and then {trust}; or use a newer {build}, which may know the model",
    ),
    LogRule(
        r"does not match the quantization method|Cannot find the config file for|is not supported for quantization"
        r"|does not support float16|type \w+ does not support fp16",
        "the quantisation or data type that was asked for does not suit this checkpoint",
        "remove {quantization} and {dtype}, so that the checkpoint's own are used",
    ),
    LogRule(
        r"must be divisible by (tensor parallel|tp)|Error: \d+ is not divisible by \d+"
        r"|is not divisible by (weight quant|block_|tile_n|min_thread|tp_size)"
        r"|size is not aligned with the quantized weight|num_(kv_)?heads % \S*tp_size",
        "the model's heads or quantised blocks cannot be shared among that many GPUs",
        "choose a {tensor_parallel} that divides them; or {pipeline}",
    ),
    LogRule(
        r"(max_model_len|context_length) \(\d+\) is greater than the derived",
        "the context is longer than the model's",
        "lower {context}, or configure RoPE scaling",
    ),
    _broad(
        r"rope_scaling|rope_parameters|(?i:unknown rope scaling)|KeyError: '(rope_type|factor|rope_theta)'",
        "this build cannot read the model's RoPE settings",
        "use a newer {build}; check the spelling of any override",
    ),
    _broad(
        r"Can't load (tokenizer|image processor|feature extractor)|Couldn't instantiate the backend tokenizer"
        r"|Tokenizer class \S+ does not exist|Unrecognized (image |video )?process|Failed to load the tokenizer",
        "the model's tokenizer or processor files are missing, or are for a newer transformers",
        "copy them from the original model; {newer_transformers}",
    ),
    LogRule(
        r"is greater than max_lora_rank",
        "the adapter's rank is above the engine's limit",
        "raise {lora_rank} to the rank in the line",
    ),
    LogRule(
        r"expected target modules in|failed to apply lora adapter|LoRA tensor .* does not exist|does not support LoRA"
        r"|No adapter found for|loras are not yet implemented",
        "the adapter is missing, or does not fit this model in this engine",
        "check its path and its base model, or merge it into the weights",
    ),
)
