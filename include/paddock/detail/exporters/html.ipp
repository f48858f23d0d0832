#pragma once

#include <paddock/exporters/html.hpp>

#include <algorithm>
#include <chrono>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/exporters/html_items.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/tracing/describe.hpp>

namespace paddock {
namespace detail::html {

using Seconds = std::chrono::duration<double>;

struct Row {
  const Span* span;
  std::size_t depth;
};

/// Orders spans depth first, with siblings by start time. A span whose parent is missing is shown at the top level.
inline std::vector<Row> in_tree_order(const Trace& trace) {
  std::vector<const Span*> by_start;
  std::unordered_map<std::uint64_t, std::vector<const Span*>> children;
  for (const Span& span : trace.spans) {
    by_start.push_back(&span);
    children.try_emplace(span.id);
  }
  // Roots are sorted first. Any span that cannot be reached from a root is part of a cycle.
  std::ranges::sort(by_start, {},
                    [&](const Span* span) { return std::tuple(children.contains(span->parent), span->start, span); });
  for (const Span* span : by_start) {
    if (const auto parent = children.find(span->parent); parent != children.end()) parent->second.push_back(span);
  }

  std::vector<Row> rows;
  std::vector<bool> shown(trace.spans.size());
  for (const Span* root : by_start) {
    for (std::vector<Row> pending{{root, 0}}; !pending.empty();) {
      const Row row = pending.back();
      pending.pop_back();
      auto is_shown = shown[static_cast<std::size_t>(row.span - trace.spans.data())];
      if (is_shown) continue;
      is_shown = true;
      rows.push_back(row);
      const auto below = std::exchange(children[row.span->id], {});
      for (std::size_t i = below.size(); i-- > 0;) pending.push_back({below[i], row.depth + 1});
    }
  }
  return rows;
}

inline std::string format_count(std::int64_t number) {
  std::string text = std::to_string(number);
  for (auto at = std::ssize(text) - 3; at > (number < 0 ? 1 : 0); at -= 3) text.insert(text.begin() + at, ',');
  return text;
}

/// Returns a name and value for a description list, or an empty string if the value is empty.
inline std::string field(std::string_view name_text, std::string_view value_text) {
  if (value_text.empty()) return {};
  return element("div", "", element("dt", "", escape(name_text)) + element("dd", "", escape(value_text)));
}

inline std::string fields_markup(const Span& span) {
  std::string markup = field("started", iso_time(span.start).substr(11, 12) + " UTC");
  if (const Usage* usage = span_usage(span.data)) {
    const auto count = [](std::string_view name, std::int64_t n) { return n != 0 ? field(name, format_count(n)) : ""; };
    markup += concat({count("input tokens", usage->input_tokens), count("cached", usage->cached_tokens),
                      count("written to cache", usage->cache_write_tokens),
                      count("output tokens", usage->output_tokens), count("reasoning", usage->reasoning_tokens)});
  }
  markup += std::visit(
      Overloaded{
          [](const ModelSpan& model) { return field("response", model.response_id); },
          [](const ToolSpan& tool) { return field("call", tool.call_id) + field("sandbox", tool.sandbox_id); },
          [](const SandboxSpan& box) { return field("backend", box.backend) + field("sandbox", box.sandbox_id); },
          [](const auto&) { return std::string(); }},
      span.data);
  return element("dl", "facts", markup);
}

inline const ToolCall* call_of(const Span& span) {
  const auto* tool = std::get_if<ToolSpan>(&span.data);
  return tool != nullptr && tool->call ? tool->call->as<ToolCall>() : nullptr;
}

inline std::string input_output_markup(const Span& span) {
  std::string input;
  std::string output;
  if (const auto* model = std::get_if<ModelSpan>(&span.data)) {
    for (const Item& item : model->input) input += item_markup(item);
    for (const Item& item : model->output) output += item_markup(item);
  } else if (const auto* tool = std::get_if<ToolSpan>(&span.data)) {
    if (const ToolCall* call = call_of(span)) input = figure("", call_markup(*call));
    if (const auto* result = tool->result ? tool->result->as<ToolResult>() : nullptr) {
      output = figure("", content_markup(*result));
    }
  }
  const auto side = [](std::string_view title, const std::string& markup) {
    return markup.empty() ? markup : element("section", "", element("h2", "", title) + markup);
  };
  return element("div", "sides", side("Input", input) + side("Output", output));
}

/// Returns the short description that a collapsed row shows.
inline std::string preview_of(const Span& span) {
  if (span.error) return *span.error;
  if (const auto* sandbox = std::get_if<SandboxSpan>(&span.data)) return sandbox->backend;
  std::string text;
  const auto add = [&](std::string_view part) { text += concat({text.empty() ? "" : ", ", part}); };
  if (const auto* model = std::get_if<ModelSpan>(&span.data)) {
    for (const Item& item : model->output) {
      if (const auto* message = item.as<Message>()) add(message->text + message->refusal);
      if (const auto* call = item.as<ToolCall>()) add("calls " + call->name);
    }
  } else if (const ToolCall* call = call_of(span)) {
    const std::string patch = patch_of(*call);
    for (const auto line : lines::split(patch)) {
      if (is_file_header(line)) add(lines::without_ending(line).substr(line.find(": ") + 2));
    }
    if (text.empty()) text = string_member(arguments_of(*call), "cmd");
    if (text.empty()) text = readable_arguments(*call);
  }
  return text;
}

inline constexpr std::string_view style = R"css(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --well: #f6f7f9; --line: #e2e5ea; --text: #1b2028;
  --dim: #5f6977; --run: #5f6977; --agent: #7447d1; --model: #1f66d6; --tool: #0a7d6c; --handoff: #bb3585;
  --guardrail: #946500; --sandbox: #b0531a; --bad: #c92a35; --good: #17753a;
  --mono: 12.5px/1.55 ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f1217; --card: #171b22; --well: #0f1217; --line: #2a303a; --text: #e3e7ed; --dim: #96a0ae;
    --run: #96a0ae; --agent: #b79bff; --model: #6faaff; --tool: #43cdb4; --handoff: #f28ac7; --guardrail: #e2b743;
    --sandbox: #f29c63; --bad: #ff8088; --good: #62d187 }
}
* { box-sizing: border-box }
body { max-width: 1240px; margin: 0 auto; padding: 28px 24px; background: var(--page); color: var(--text);
  font: 14px/1.45 system-ui, -apple-system, "Segoe UI", sans-serif; font-variant-numeric: tabular-nums }
h1 { display: flex; gap: 12px; align-items: center; margin: 0; font-size: 22px; overflow-wrap: anywhere }
h2 { margin: 0 0 6px; color: var(--dim); font-size: 11px; letter-spacing: .06em; text-transform: uppercase }
dl, dd, pre, figure { margin: 0 }
.run { --hue: var(--run) } .agent { --hue: var(--agent) } .model { --hue: var(--model) } .tool { --hue: var(--tool) }
.handoff { --hue: var(--handoff) } .guardrail { --hue: var(--guardrail) } .sandbox { --hue: var(--sandbox) }
.good, .added { --hue: var(--good) } .bad, .removed { --hue: var(--bad) } .hunk { --hue: var(--model) }
.tag, .added, .removed, .hunk, pre.bad { color: var(--hue);
  background: color-mix(in srgb, var(--hue) 12%, transparent) }
.tag { flex: none; padding: 1px 7px; border-radius: 5px; font-size: 11px; font-weight: 600 }
.facts { display: flex; flex-wrap: wrap; gap: 2px 18px; font-size: 12px; overflow-wrap: anywhere }
.facts dt, .facts dd { display: inline } .facts dt { margin-right: 5px; color: var(--dim) }
header .facts { margin-top: 6px }
.totals { display: grid; grid-template-columns: repeat(auto-fit, minmax(130px, 1fr)); gap: 10px; margin: 18px 0 }
.totals div, main { border: 1px solid var(--line); border-radius: 10px; background: var(--card) }
.totals div { padding: 10px 14px }
.totals dt { color: var(--dim); font-size: 12px } .totals dd { font-size: 19px; font-weight: 600 }
main { overflow: clip }
summary, .axis { display: grid; grid-template-columns: minmax(0, 1fr) 124px 76px 32%; gap: 12px; align-items: center;
  padding: 6px 16px 6px 12px }
.axis { position: sticky; top: 0; z-index: 1; background: var(--card); color: var(--dim); font-size: 11.5px }
.axis > :last-child { display: flex; justify-content: space-between }
details { border-top: 1px solid var(--line); content-visibility: auto; contain-intrinsic-size: auto 33px }
summary { cursor: pointer; list-style: none; outline-offset: -2px }
summary:hover { background: var(--well) }
.title { display: flex; gap: 8px; align-items: center; white-space: nowrap; overflow: hidden }
.title .arrow { flex: none; width: 6px; height: 6px; margin: 0 3px; border: solid var(--dim);
  border-width: 0 1.5px 1.5px 0; transform: rotate(-45deg) }
[open] .arrow { transform: rotate(45deg) }
.title i { flex: none; width: 8px } .arrow + .tag { min-width: 54px; text-align: center }
.name, .preview { overflow: hidden; text-overflow: ellipsis }
.name { flex: none; max-width: 60%; font-weight: 600 } .preview { color: var(--dim); font-size: 13px }
.number { color: var(--dim); font-size: 12px; text-align: right; white-space: nowrap }
svg { display: block; width: 100%; height: 10px; border-radius: 3px; background: var(--well) }
rect { fill: var(--hue) } .run rect, .agent rect { opacity: .45 }
.detail { display: grid; gap: 10px; padding: 4px 16px 14px 32px }
.sides { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(360px, 100%), 1fr)); gap: 14px }
.sides:empty { display: none }
figure { overflow: hidden; border: 1px solid var(--line); border-radius: 7px; background: var(--well) }
figure + figure { margin-top: 6px }
figcaption { padding: 5px 10px 0; color: var(--dim); font-size: 11.5px; overflow-wrap: anywhere }
pre { max-height: 28em; overflow: auto; padding: 6px 10px; font: var(--mono); white-space: pre-wrap;
  overflow-wrap: anywhere; tab-size: 4 }
pre.bad { border-radius: 7px }
pre span { display: block; min-height: 1lh; margin: 0 -10px; padding: 0 10px }
pre .file { font-weight: 700 } pre .frame { color: var(--dim) }
img { display: block; max-width: calc(100% - 20px); max-height: 320px; margin: 6px 10px 10px }
footer { margin-top: 14px; color: var(--dim); font-size: 12px }
@media (max-width: 760px) {
  body { padding: 16px 10px } .tokens { display: none } .detail { padding-left: 12px }
  summary, .axis { grid-template-columns: minmax(0, 1fr) 64px 20%; gap: 8px } .axis .middle { display: none }
}
)css";

class Page {
 public:
  explicit Page(const Trace& trace) : trace_(trace), rows_(in_tree_order(trace)) {
    if (trace.spans.empty()) return;
    start_ = std::ranges::min_element(trace.spans, {}, &Span::start)->start;
    length_ = std::ranges::max_element(trace.spans, {}, &Span::end)->end - start_;
  }

  [[nodiscard]] std::string markup() const {
    const std::string title = escape(trace_.info.workflow.empty() ? "Trace" : trace_.info.workflow);
    std::string page =
        concat({R"(<!doctype html><html lang="en"><head><meta charset="utf-8">)",
                R"(<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; )",
                "base-uri 'none'; form-action 'none'; style-src 'sha256-", to_base64(sha256(style).view()), R"('">)",
                R"(<meta name="viewport" content="width=device-width, initial-scale=1">)", element("title", "", title),
                element("style", "", style), "</head><body>\n", heading(title), totals(), "\n<main>", axis(), "\n"});
    for (const Row& row : rows_) page += row_markup(row);
    const std::string lost = trace_.dropped == 0 ? "" : std::to_string(trace_.dropped) + " more were not kept. ";
    page += concat({"</main><footer>", format_count(std::ssize(rows_)), " spans. ", lost,
                    "A model call's input is what was new since the call before it.</footer></body></html>\n"});
    return page;
  }

 private:
  [[nodiscard]] std::string heading(std::string_view title_markup) const {
    // A resumed run has one span for each part, and the last one says how the run ended.
    std::string status = element("span", "tag run", "unfinished");
    for (const auto& [span, depth] : rows_) {
      if (depth > 0 || !std::holds_alternative<RunSpan>(span->data)) continue;
      status = span->error ? element("span", "tag bad", "failed") : "";
    }
    std::string facts = field("trace", trace_.info.id) + field("group", trace_.info.group_id);
    if (!rows_.empty()) facts += field("started", iso_time(start_).substr(0, 19).replace(10, 1, " ") + " UTC");
    for (const auto& [key, value] : trace_.info.metadata) facts += field(key, value);
    return element("header", "",
                   element("h1", "", element("bdi", "", title_markup) + status) + element("dl", "facts", facts));
  }

  [[nodiscard]] std::string totals() const {
    std::int64_t models = 0;
    std::int64_t tools = 0;
    std::int64_t errors = 0;
    std::uint64_t input = 0;  // A stored trace may hold any number, and unsigned overflow is well defined.
    std::uint64_t output = 0;
    for (const Span& span : trace_.spans) {
      if (span.error) ++errors;
      if (std::holds_alternative<ToolSpan>(span.data)) ++tools;
      if (const auto* model = std::get_if<ModelSpan>(&span.data)) {
        ++models;
        input += static_cast<std::uint64_t>(model->usage.input_tokens);
        output += static_cast<std::uint64_t>(model->usage.output_tokens);
      }
    }
    return element("dl", "totals",
                   concat({field("Duration", duration_text(length_)), field("Model calls", format_count(models)),
                           field("Tool calls", format_count(tools)),
                           field("Input tokens", format_count(static_cast<std::int64_t>(input))),
                           field("Output tokens", format_count(static_cast<std::int64_t>(output))),
                           field("Failed spans", format_count(errors))}));
  }

  [[nodiscard]] std::string axis() const {
    const std::string ticks = concat({element("span", "", "0"), element("span", "middle", duration_text(length_ / 2)),
                                      element("span", "", duration_text(length_))});
    return element("div", "axis",
                   concat({element("span", "", "Span"), element("span", "number tokens", "Tokens in / out"),
                           element("span", "number", "Time"), element("span", "", ticks)}));
  }

  // The bar is SVG because its geometry is set by attributes, and the content security policy forbids inline styles.
  [[nodiscard]] std::string bar(const Span& span, std::string_view hue) const {
    constexpr double min_width = 0.008;
    const auto share = [&](Seconds time) { return length_.count() > 0 ? time / length_ : 0.0; };
    const auto percent = [](double part) {
      const auto tenths = static_cast<int>(part * 1000);
      return concat({std::to_string(tenths / 10), ".", std::to_string(tenths % 10), "%"});
    };
    const double width = std::clamp(share(span.end - span.start), min_width, 1.0);
    const double left = std::clamp(share(span.start - start_), 0.0, 1 - width);
    return concat({R"(<svg aria-hidden="true" class=")", hue, R"("><rect rx="2" height="100%" x=")", percent(left),
                   R"(" width=")", percent(width), R"("/></svg>)"});
  }

  [[nodiscard]] std::string row_markup(const Row& row) const {
    const Span& span = *row.span;
    const std::string_view kind = span_kind(span.data);
    const bool bad = span.error || is_tripped_guardrail(span);

    std::string title;
    for (std::size_t i = 0; i < std::min(row.depth, limits::page_indent_levels); ++i) title += "<i></i>";
    title += element("span", "arrow", "") + element("span", concat({"tag ", kind}), kind);
    title += element("bdi", "name", escape(span_name(trace_.info, span.data)));
    if (bad) title += element("span", "tag bad", span.error ? "failed" : "tripped");
    title += element("bdi", "preview", escape(utf8_head(preview_of(span), limits::span_label_bytes)));

    const Usage* usage = span_usage(span.data);
    const std::string tokens =
        usage != nullptr ? format_count(usage->input_tokens) + " / " + format_count(usage->output_tokens) : "";
    const std::string summary =
        concat({element("span", "title", title), element("span", "number tokens", tokens),
                element("span", "number", duration_text(span.end - span.start)), bar(span, bad ? "bad" : kind)});
    const std::string error = span.error ? element("pre", "bad", escape(*span.error)) : "";
    const ToolCall* call = call_of(span);
    const bool open = call != nullptr && !patch_of(*call).empty();
    return concat({open ? "<details open>" : "<details>", element("summary", "", summary),
                   element("div", "detail", concat({error, input_output_markup(span), fields_markup(span)})),
                   "</details>\n"});
  }

  const Trace& trace_;
  std::vector<Row> rows_;
  Span::Time start_{};
  Seconds length_{};
};

}  // namespace detail::html

PADDOCK_INLINE std::string to_html(const Trace& trace) { return detail::html::Page(trace).markup(); }

}  // namespace paddock
