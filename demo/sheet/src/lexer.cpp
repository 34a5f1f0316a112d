#include <cctype>

#include "formula.h"

namespace {

bool is_digit(unsigned char c) { return std::isdigit(c) || c == '.'; }
bool is_letter(unsigned char c) { return std::isalnum(c) || c == '_'; }

template <class Test>
std::string take_while(std::string_view& text, Test test) {
  std::string taken;
  for (; !text.empty() && test(text.front()); text.remove_prefix(1)) taken += text.front();
  return taken;
}

Token next_token(std::string_view& text) {
  if (is_digit(text.front())) {
    std::string digits = take_while(text, is_digit);
    return {Token::Kind::Literal, digits, Value::from_input(digits)};
  }
  if (is_letter(text.front())) {
    std::string name = take_while(text, is_letter);
    for (char& c : name) c = static_cast<char>(std::toupper(c));
    return {Token::Kind::Name, name, {}};
  }
  std::string symbol(text.substr(0, 1));
  text.remove_prefix(1);
  if (symbol != "'") return {Token::Kind::Symbol, symbol, {}};
  std::string words = take_while(text, [](char c) { return c != '\''; });
  if (text.empty()) return {Token::Kind::Symbol, symbol, {}};
  text.remove_prefix(1);
  return {Token::Kind::Literal, words, Value::text(words)};
}

}  // namespace

std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  while (take_while(text, [](char c) { return c == ' '; }), !text.empty())
    tokens.push_back(next_token(text));
  tokens.push_back({Token::Kind::End, "", {}});
  return tokens;
}
