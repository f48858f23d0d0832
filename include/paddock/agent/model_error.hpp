#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <paddock/core/error.hpp>

namespace paddock {

/// A model gave no usable reply, after any retries.
struct ModelError : Error {
  using Error::Error;
};

/// The server could not be reached, or the connection broke.
struct ModelConnectionError : ModelError {
  using ModelError::ModelError;
};

/// The server did not answer in time.
struct ModelTimeoutError : ModelConnectionError {
  using ModelConnectionError::ModelConnectionError;
};

/// The server answered with an error. The message quotes it.
class ModelServerError : public ModelError {
 public:
  ModelServerError(const std::string& message, int status, std::string code = {})
      : ModelError(message), status_(status), code_(std::move(code)) {}

  [[nodiscard]] int status() const noexcept { return status_; }
  [[nodiscard]] const std::string& code() const noexcept { return code_; }

 private:
  int status_;
  std::string code_;
};

/// The request was larger than the model's context window, or than the account may send at once.
class ContextLengthError : public ModelServerError {
 public:
  ContextLengthError(const std::string& message, int status, std::string code = {},
                     std::optional<std::int64_t> token_limit = {})
      : ModelServerError(message, status, std::move(code)), token_limit_(token_limit) {}

  /// The most input tokens that the server takes, if that is known.
  [[nodiscard]] std::optional<std::int64_t> token_limit() const noexcept { return token_limit_; }

 private:
  std::optional<std::int64_t> token_limit_;
};

/// The reply is malformed, too large or too deeply nested.
struct MalformedReplyError : ModelError {
  using ModelError::ModelError;
};

/// The model declined to answer, or a content filter stopped it.
struct ModelRefusalError : ModelError {
  using ModelError::ModelError;
};

/// A token limit cut the reply short.
struct TruncatedReplyError : ModelError {
  using ModelError::ModelError;
};

/// In every attempt, the model's reply was empty, held only commentary, or was ended early by the server.
struct NoAnswerError : ModelError {
  using ModelError::ModelError;
};

/// The final answer does not fit the agent's output type.
struct OutputSchemaError : ModelError {
  using ModelError::ModelError;
};

}  // namespace paddock
