// Writes users' names and paths as CSV cells that stay text.
#pragma once

#include <iomanip>
#include <regex>
#include <sstream>
#include <string>
#include <string_view>

// A leading apostrophe keeps a spreadsheet from running it as a formula, whose sign may follow spaces or be a wide one.
inline std::string csv_cell(std::string_view text) {
  // The ranges of bytes are U+0080 to U+00A0, U+2000 to U+200F and U+2028 to U+202F in UTF-8.
  static const std::regex formula(
      "^([\x01-\x20\x7f]|\xc2[\x80-\xa0]|\xe2\x80[\x80-\x8f\xa8-\xaf]|\u2060|\u3000|\ufeff)*"
      "([-=+@]|\uff0b|\uff0d|\uff1d|\uff20)");
  const bool is_formula = std::regex_search(text.begin(), text.end(), formula, std::regex_constants::match_continuous);
  std::ostringstream cell;
  cell << std::quoted((is_formula ? "'" : "") + std::string(text), '"', '"');
  return cell.str();
}
