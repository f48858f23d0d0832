#include "support/llama_server.hpp"

#include <cstdint>
#include <random>
#include <vector>

namespace support {
namespace {

constexpr std::uint32_t width = 64;
constexpr std::uint32_t hidden = 128;
constexpr std::size_t end_token = 2;
constexpr std::size_t first_byte_token = 3;
constexpr std::size_t call_token = 260;

constexpr std::string_view chat_template = R"({%- if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% endif %}{%- for m in messages %}<|im_start|>{{ m.role }}
{{ m.content or '' }}{%- for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{%- endfor %}<|im_end|>
{% endfor %}{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}
)";

/// Writes version 3 of llama.cpp's model format, on a little-endian machine.
class GgufWriter {
 public:
  template <class T>
  void add(const std::string& key, const T& value) {
    ++entries_;
    put(metadata_, key);
    put(metadata_, type_of(value));
    put(metadata_, value);
  }

  /// Each tensor here fills a whole number of the format's 32-byte blocks.
  void add_tensor(const std::string& name, std::uint64_t columns, const std::vector<float>& values) {
    ++tensors_;
    const std::uint64_t rows = values.size() / columns;
    put(directory_, name + ".weight");
    put(directory_, std::uint32_t{rows > 1 ? 2U : 1U});
    put(directory_, columns);
    if (rows > 1) put(directory_, rows);
    put(directory_, std::uint32_t{0});  // 32-bit floats
    put(directory_, std::uint64_t{data_.size()});
    for (const float value : values) put(data_, value);
  }

  [[nodiscard]] std::string bytes() const {
    std::string file = "GGUF";
    put(file, std::uint32_t{3});
    put(file, tensors_);
    put(file, entries_);
    file += metadata_ + directory_;
    file.resize((file.size() + 31) / 32 * 32);
    return file + data_;
  }

 private:
  static std::uint32_t type_of(std::uint32_t /*value*/) { return 4; }
  static std::uint32_t type_of(std::int32_t /*value*/) { return 5; }
  static std::uint32_t type_of(float /*value*/) { return 6; }
  static std::uint32_t type_of(const std::string& /*value*/) { return 8; }
  template <class T>
  static std::uint32_t type_of(const std::vector<T>& /*values*/) {
    return 9;
  }

  template <class T>
  static void put(std::string& out, const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      out.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      if constexpr (!std::is_same_v<T, std::string>) put(out, type_of(value.front()));
      put(out, std::uint64_t{value.size()});
      for (const auto& element : value) put(out, element);
    }
  }

  std::uint64_t entries_ = 0;
  std::uint64_t tensors_ = 0;
  std::string metadata_;
  std::string directory_;
  std::string data_;
};

void add_vocabulary(GgufWriter& model) {
  std::vector<std::string> tokens{"<unk>", "<s>", "</s>"};
  std::vector<std::int32_t> kinds{2, 3, 3};  // unknown and control
  for (std::size_t byte = 0; byte < 256; ++byte) {
    constexpr std::string_view digits = "0123456789ABCDEF";
    tokens.push_back(std::string("<0x") + digits[byte / 16] + digits[byte % 16] + ">");
    kinds.push_back(6);
  }
  tokens.insert(tokens.end(), {"\u2581", "<tool_call>\n{"});
  kinds.insert(kinds.end(), {1, 4});  // normal and user-defined
  model.add("tokenizer.ggml.model", std::string("llama"));
  model.add("tokenizer.ggml.tokens", tokens);
  model.add("tokenizer.ggml.scores", std::vector<float>(tokens.size()));
  model.add("tokenizer.ggml.token_type", kinds);
}

std::string tiny_model(LlamaServer::Habit habit) {
  GgufWriter model;
  model.add("general.architecture", std::string("llama"));
  model.add("llama.context_length", std::uint32_t{LlamaServer::context_tokens});
  model.add("llama.embedding_length", width);
  model.add("llama.feed_forward_length", hidden);
  model.add("llama.block_count", 1U);
  model.add("llama.attention.head_count", 2U);
  model.add("llama.attention.head_count_kv", 2U);
  model.add("llama.attention.layer_norm_rms_epsilon", 1e-5F);
  add_vocabulary(model);

  std::mt19937 random(0);
  const auto noise = [&](std::size_t rows) {
    std::vector<float> values(rows * width);
    for (float& value : values) value = std::uniform_real_distribution(-0.03F, 0.03F)(random);
    return values;
  };
  // Every token sets the first feature, which the output turns into a liking for printable bytes and for the end.
  auto embedding = noise(call_token + 1);
  auto output = noise(call_token + 1);
  for (std::size_t token = 0; token <= call_token; ++token) {
    const bool printable = token >= first_byte_token + ' ' && token <= first_byte_token + '~';
    embedding[token * width] = 1;
    output[token * width] = printable ? 0.0F : -2.0F;
  }
  output[end_token * width] = habit == LlamaServer::Habit::brief ? 12.0F : 0.2F;
  if (habit == LlamaServer::Habit::brief) output[call_token * width] = 6.0F;
  model.add_tensor("token_embd", width, embedding);
  model.add_tensor("output", width, output);
  for (const char* name : {"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"}) {
    model.add_tensor(name, width, std::vector<float>(width, 1));
  }
  for (const std::string name : {"q", "k", "v", "output"}) model.add_tensor("blk.0.attn_" + name, width, noise(width));
  model.add_tensor("blk.0.ffn_gate", width, noise(hidden));
  model.add_tensor("blk.0.ffn_up", width, noise(hidden));
  model.add_tensor("blk.0.ffn_down", hidden, noise(hidden));
  return model.bytes();
}

}  // namespace

LlamaServer::LlamaServer(Habit habit) {
  write_file(folder_ / "tiny.gguf", tiny_model(habit));
  write_file(folder_ / "chat.jinja", chat_template);
  const std::string port = std::to_string(free_port());
  origin_ = "http://127.0.0.1:" + port;
  service_.emplace(std::vector<std::string>{"llama-server",
                                            "-m",
                                            folder_ / "tiny.gguf",
                                            "--chat-template-file",
                                            folder_ / "chat.jinja",
                                            "--host",
                                            "127.0.0.1",
                                            "--port",
                                            port,
                                            "--api-key",
                                            key,
                                            "--offline",
                                            "--no-ui",
                                            "-t",
                                            "1",
                                            "-np",
                                            "1",
                                            "--seed",
                                            "1",
                                            "-c",
                                            std::to_string(context_tokens)},
                   [&] { return answers(origin_ + "/health", 200); });
}

paddock::ModelSettings LlamaServer::brief(bool calls_tool) {
  paddock::ModelSettings settings{.extra_body = {{"logit_bias", {{std::to_string(end_token), 100}}}}};
  if (calls_tool) {
    settings.tool_choice = paddock::ToolChoice::required();
    settings.extra_body["logit_bias"][std::to_string(call_token)] = 50;
  }
  return settings;
}

}  // namespace support
