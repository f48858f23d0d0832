#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <paddock/agent/tool_spec.hpp>
#include <paddock/core/name.hpp>
#include <paddock/sandbox/feature.hpp>
#include <paddock/schema/codec.hpp>

namespace paddock {

/// The arguments of a tool or a handoff that takes none.
struct NoArgs {};

namespace detail {

/// What a part of an agent asks of the runner's backend.
struct SandboxNeed {
  bool sandbox = false;
  Feature features = Feature::none;

  constexpr SandboxNeed operator|(SandboxNeed other) const {
    return {sandbox || other.sandbox, features | other.features};
  }
};

}  // namespace detail

/// A checked tool. Its type records what agents and runners check, and its function is type-erased.
template <Name ToolName, class Context = void, detail::SandboxNeed Need = detail::SandboxNeed{}>
struct Tool {
  static constexpr auto name = ToolName;
  ToolSpec spec;
};

namespace detail {

template <Name ToolName>
struct tool_name_is_refused {
  static_assert(is_tool_name(ToolName.view()),
                "paddock: model APIs refuse the name in tool_name_is_refused<...>. Use 1 to 64 letters, digits, '_' "
                "or '-'.");
};

template <Name ToolName, class Args>
struct arguments_are_not_a_struct {
  static_assert(never<Args>, "paddock: a tool's arguments must be one plain struct. Wrap this type in one.");
};

template <Name ToolName>
struct tool_function_has_wrong_parameters {
  static_assert(never<decltype(ToolName)>,
                "paddock: a tool's function takes (const Args&, Context&, paddock::ToolContext&) in that order, each "
                "optional but Args before Context, and none of them auto.");
};

template <class R, class A = NoArgs, class C = void>
struct ToolShape {
  using Result = std::remove_cvref_t<R>;
  using Args = std::remove_cvref_t<A>;
  using Context = std::remove_reference_t<C>;
  static constexpr bool valid = true;
};
struct WrongToolShape : ToolShape<void> {
  static constexpr bool valid = false;
};

template <class T>
concept RunParameter = std::is_base_of_v<RunContext, std::remove_cvref_t<T>>;

template <class R>
ToolShape<R> shape_of(const std::function<R()>&);
template <class R, class A>
std::conditional_t<RunParameter<A>, ToolShape<R>, ToolShape<R, A>> shape_of(const std::function<R(A)>&);
template <class R, class A, class C>
std::conditional_t<RunParameter<C>, ToolShape<R, A>, ToolShape<R, A, C>> shape_of(const std::function<R(A, C)>&);
template <class R, class A, class C, RunParameter H>
ToolShape<R, A, C> shape_of(const std::function<R(A, C, H)>&);

template <class F>
struct ShapeOf : WrongToolShape {};
template <class F>
  requires requires(F function) { shape_of(std::function(std::move(function))); }
struct ShapeOf<F> : decltype(shape_of(std::function(std::declval<F>()))){};

template <class R>
concept PlainToolResult = std::is_void_v<R> || std::is_same_v<R, ToolOutput> || std::is_same_v<R, Attachment> ||
                          std::is_same_v<R, Json> || std::is_convertible_v<R, std::string_view>;

/// A struct that fails to compile with a message about the tool's types, or void if they are valid.
template <Name ToolName, class Shape>
constexpr auto tool_fault() {
  using Args = typename Shape::Args;
  if constexpr (!is_tool_name(ToolName.view())) {
    return std::type_identity<tool_name_is_refused<ToolName>>();
  } else if constexpr (!Shape::valid) {
    return std::type_identity<tool_function_has_wrong_parameters<ToolName>>();
  } else if constexpr (!HasSchema<Args>) {
    return schema_fault<Args>();
  } else if constexpr (!Record<Args>) {
    return std::type_identity<arguments_are_not_a_struct<ToolName, Args>>();
  } else if constexpr (PlainToolResult<typename Shape::Result>) {
    return std::type_identity<void>();
  } else {
    return schema_fault<typename Shape::Result>();
  }
}

template <class R>
ToolOutput to_output(R&& result) {
  using Plain = std::remove_cvref_t<R>;
  if constexpr (std::is_same_v<Plain, ToolOutput>) {
    return std::forward<R>(result);
  } else if constexpr (std::is_same_v<Plain, Attachment>) {
    return {.attachments = {std::forward<R>(result)}};
  } else if constexpr (std::is_same_v<Plain, Json>) {
    return {.text = encode_json(result)};
  } else if constexpr (std::is_convertible_v<Plain, std::string_view>) {
    return {.text = std::string(std::forward<R>(result))};
  } else {
    return {.text = paddock::encode(result)};
  }
}

/// Calls `function` with whichever it takes of the arguments, the context and the ToolContext.
template <class F>
ToolOutput call_tool(F& function, typename ShapeOf<F>::Args&& args, ToolContext& call) {
  using Context = typename ShapeOf<F>::Context;
  const auto with = [&](auto&&... leading) {
    if constexpr (std::is_invocable_v<F&, decltype(leading)..., ToolContext&>) {
      return function(std::forward<decltype(leading)>(leading)..., call);
    } else {
      return function(std::forward<decltype(leading)>(leading)...);
    }
  };
  const auto run = [&] {
    if constexpr (!std::is_void_v<Context>) {
      return with(std::move(args), call.get<Context>());
    } else if constexpr (std::is_invocable_v<F&> || std::is_invocable_v<F&, ToolContext&>) {
      return with();
    } else {
      return with(std::move(args));
    }
  };
  if constexpr (std::is_void_v<typename ShapeOf<F>::Result>) {
    return run(), ToolOutput{.text = "Done."};
  } else {
    return to_output(run());
  }
}

/// Some servers send no text at all for a call without arguments.
template <class Args>
Args decode_arguments(const std::string& text) {
  try {
    if constexpr (std::is_same_v<Args, Json>) {
      return parse_json(text.empty() ? "{}" : std::string_view(text));
    } else {
      return paddock::decode<Args>(text.empty() ? "{}" : std::string_view(text));
    }
  } catch (const JsonError& error) {
    throw ArgumentsError(error.what());
  }
}

/// Makes the ToolSpec for a function that takes the result of `decode_arguments`.
template <class F, class Args>
ToolSpec lower_tool(ToolDefinition definition, F function, ToolOptions<Args> options) {
  Approval<std::string> approval;
  if (!options.needs_approval.never()) {
    approval = [ask = std::move(options.needs_approval)](RunContext& run, const std::string& text) {
      return ask(run, decode_arguments<Args>(text));
    };
  }
  return {std::move(definition),
          [function = std::make_shared<F>(std::move(function))](ToolContext& call, const std::string& text) {
            return call_tool(*function, decode_arguments<Args>(text), call);
          },
          {std::move(approval), std::move(options.is_enabled), options.timeout, options.concurrent, options.effect,
           options.errors_end_run, std::move(options.guardrails), options.defer_loading, options.max_output_tokens}};
}

}  // namespace detail

/// A tool made from a function of `(const Args&, Context&, ToolContext&)`, each parameter optional.
///
/// `Args` is a plain struct, and gives the schema. `Context` is the type given to `Runner::run`. The function returns
/// text, nothing, a ToolOutput, an Attachment, or any type with a schema. What it throws goes back to the model.
/// The function is never copied again: every copy of the tool, and every run, calls the same one.
template <Name ToolName, class F>
[[nodiscard]] auto tool(std::string description, F function,
                        ToolOptions<typename detail::ShapeOf<F>::Args> options = {}) {
  using Shape = detail::ShapeOf<F>;
  using Fault = typename decltype(detail::tool_fault<ToolName, Shape>())::type;
  Tool<ToolName, typename Shape::Context> result;
  if constexpr (std::is_void_v<Fault>) {
    const FunctionInput input{.schema = std::string(schema<typename Shape::Args>)};
    result.spec = detail::lower_tool({std::string(ToolName.view()), std::move(description), input}, std::move(function),
                                     std::move(options));
  } else {
    (void)Fault{};
  }
  return result;
}

/// A tool that takes free text rather than JSON. Its function's first parameter is `const std::string&`.
template <Name ToolName, class F>
  requires std::same_as<typename detail::ShapeOf<F>::Args, std::string>
[[nodiscard]] auto text_tool(std::string description, TextInput input, F function,
                             ToolOptions<std::string> options = {}) {
  (void)detail::tool_name_is_refused<ToolName>{};
  return Tool<ToolName, typename detail::ShapeOf<F>::Context>{
      {{std::string(ToolName.view()), std::move(description), std::move(input)},
       [function = std::make_shared<F>(std::move(function))](ToolContext& call, const std::string& text) {
         return detail::call_tool(*function, std::string(text), call);
       },
       std::move(options)}};
}

}  // namespace paddock
