"""Train a small language model with TRL's GRPO on the regret reward, and score it on test-v1.

Requires: pip install . -r examples/with_trl.txt
Usage: python examples/with_trl.py [UPDATES [STRIDE]]

Only every STRIDE-th position of test-v1 is scored, since each prompt takes seconds on a CPU.
"""

import sys
from pathlib import Path

import torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from steal_pile_agents import analyze_positions, from_text, generate_positions, load_positions
from steal_pile_agents.text import compute_regret_reward

MODEL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
UPDATE_COUNT = int(sys.argv[1]) if sys.argv[1:] else 30
STRIDE = int(sys.argv[2]) if sys.argv[2:] else 1
DATA_PATH = Path("runs/grpo/positions.jsonl")
REPLY_LENGTH, BATCH_SIZE = 2, 4  # "10" has two tokens

# Each seat gets a copy of the objects that a policy names, but not of those in a global dict.
shared = {
    "tokenizer": AutoTokenizer.from_pretrained(MODEL_ID, padding_side="left"),
    "model": AutoModelForCausalLM.from_pretrained(MODEL_ID, dtype="float32", device_map="auto"),
}


def format_chat(prompt):
    """Begin the reply with its label. This model would seldom write a valid reply otherwise."""
    messages = [{"role": "user", "content": prompt}]
    tokenizer = shared["tokenizer"]
    chat = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return f"{chat}Answer: "


def generate_replies(prompts):
    tokenizer, model, replies = shared["tokenizer"], shared["model"], []
    for start in range(0, len(prompts), BATCH_SIZE):
        chats = [format_chat(prompt) for prompt in prompts[start : start + BATCH_SIZE]]
        inputs = tokenizer(chats, padding=True, return_tensors="pt").to(model.device)
        tokens = model.generate(**inputs, max_new_tokens=REPLY_LENGTH, use_cache=True)
        replies += tokenizer.decode(tokens[:, inputs.input_ids.shape[1] :], True)
    return replies


def print_score(name):
    shared["model"].eval()
    policy = from_text(generate_replies, batched=True)
    analysis = analyze_positions(policy, load_positions("test-v1")[::STRIDE], name=name)
    print(*(table.format_markdown() for table in analysis.create_tables()), sep="\n", flush=True)


if not DATA_PATH.exists():
    generate_positions("champion", games=200, deals=[5, 6], min_spread=0.05, out=DATA_PATH)
dataset = load_dataset("json", data_files=str(DATA_PATH), split="train")
config = GRPOConfig(
    output_dir=str(DATA_PATH.parent),
    max_steps=UPDATE_COUNT,
    learning_rate=2e-5,
    num_generations=4,
    per_device_train_batch_size=4,
    max_completion_length=REPLY_LENGTH,
    activation_checkpointing=False,
    bf16=False,
    use_cpu=not torch.accelerator.is_available(),
    logging_steps=5,
    save_strategy="no",
)
print_score("before training")
GRPOTrainer(
    shared["model"],
    compute_regret_reward,
    config,
    train_dataset=dataset.map(lambda row: {"prompt": format_chat(row["prompt"])}),
    processing_class=shared["tokenizer"],
).train()
print_score("after training")
