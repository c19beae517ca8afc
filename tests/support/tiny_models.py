"""A tiny model with random weights of each family of transformers, saved as people save them."""

import string

import transformers as hf

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LAYERS["intermediate_size"] = 32
BOTH_SIDES = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
for side in ("encoder", "decoder"):
    BOTH_SIDES |= {f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
TEXT = {"vocab_size": len(WORDS)}
NO_TOKENS = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)


def detr():
    backbone = hf.ResNetConfig(
        embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    return hf.DetrForObjectDetection(
        hf.DetrConfig(backbone_config=backbone, num_queries=3, **BOTH_SIDES)
    )


def whisper():
    sizes = {"num_mel_bins": 8, "max_source_positions": 50, "max_target_positions": 12}
    config = hf.WhisperConfig(**TEXT, **BOTH_SIDES, **NO_TOKENS, **sizes, decoder_start_token_id=0)
    return hf.WhisperForConditionalGeneration(config)


def wav2vec2():
    convolutions = {"conv_dim": [4, 4], "conv_stride": [20, 20], "conv_kernel": [20, 20]}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    return hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**TEXT, **LAYERS, **convolutions, **positions))


def clip():
    vision = {**LAYERS, "image_size": 16, "patch_size": 8}
    return hf.CLIPModel(hf.CLIPConfig(text_config=LAYERS | TEXT | NO_TOKENS, vision_config=vision))


FAMILIES = {
    "bert": lambda: hf.BertModel(hf.BertConfig(**TEXT, **LAYERS, max_position_embeddings=40)),
    "roberta": lambda: hf.RobertaModel(
        hf.RobertaConfig(**TEXT, **LAYERS, max_position_embeddings=40)
    ),
    "distilbert": lambda: hf.DistilBertForMaskedLM(
        hf.DistilBertConfig(**TEXT, dim=16, n_layers=1, n_heads=2, hidden_dim=32)
    ),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(**TEXT, **NO_TOKENS, n_embd=16, n_layer=1, n_head=2)
    ),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(**TEXT, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    ),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**LAYERS, image_size=32)),
    "detr": detr,
    "whisper": whisper,
    "wav2vec2": wav2vec2,
    "clip": clip,
}
PROCESSORS = {
    "bert": lambda: hf.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}),
    "vit": lambda: hf.ViTImageProcessor(size={"height": 32, "width": 32}),
    "whisper": lambda: hf.WhisperFeatureExtractor(feature_size=8, chunk_length=1),
}
PROCESSORS["t5"] = PROCESSORS["bert"]


def saved(family, folder, **options):
    """Returns the model."""
    (model := FAMILIES[family]()).save_pretrained(folder, **options)
    if family in PROCESSORS:
        PROCESSORS[family]().save_pretrained(folder)
    return model.eval()
