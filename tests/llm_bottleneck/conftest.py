import pytest

from tests.llm_bottleneck.helpers import MockEndpoint


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_BOTTLENECK_CACHE", str(tmp_path / "replies"))
    for name in ("OPENAI_API_KEY", "LLM_BOTTLENECK_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "replies"


@pytest.fixture
def server():
    with MockEndpoint() as mock:
        yield mock
        mock.shutdown()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, one_thread):
    """Makes a folder with a random two-layer model of some architecture, and a tokenizer trained here."""
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    template = (
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}<|start|>assistant\n"
    )

    def make(kind="llama", words="Yes No\nYes\nNo", seed=0, chat=True, **settings):
        folder, trained = tmp_path_factory.mktemp(kind), ByteLevelBPETokenizer()
        corpus = [f"{words} What is right wrong student question"] * 2
        trained.train_from_iterator(corpus, show_progress=False, special_tokens=["<|end|>", "<|start|>"])
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token="<|end|>")
        tokenizer.chat_template = template if chat else None
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
        sizes |= {"num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 2048}
        ids = {"vocab_size": len(tokenizer), "eos_token_id": 0, "bos_token_id": 1, "pad_token_id": 0}
        torch.manual_seed(seed)
        config = AutoConfig.for_model(kind, **sizes | ids | {"initializer_range": 0.2} | settings)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

    return make
