// Finds a JPEG file's segments, and reads from them what the decoder does not: its orientation, its colour profile,
// and whether it is whole.
#pragma once

#include <libexif/exif-data.h>

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

constexpr uint8_t kProgressiveFrame = 0xC2, kEndOfImage = 0xD9, kStartOfScan = 0xDA, kApp1 = 0xE1, kApp2 = 0xE2;

struct Segment {
  uint8_t marker;
  std::string_view body;
};

// The whole segments, up to and including the end marker if there is one.
inline std::vector<Segment> segments_of(const std::vector<uint8_t>& file) {
  std::vector<Segment> segments;
  for (size_t at = 2; at + 2 <= file.size();) {
    const uint8_t marker = file[at + 1];
    if (file[at] != 0xFF || marker == 0xFF || marker == 0 || (marker & 0xF8) == 0xD0) {  // padding, or a scan's data
      ++at;
      continue;
    }
    if (marker == kEndOfImage) segments.push_back({marker, {}});
    if (marker == kEndOfImage || at + 4 > file.size()) break;
    const size_t length = file[at + 2] << 8 | file[at + 3];
    if (length < 2 || at + 2 + length > file.size()) break;
    segments.push_back({marker, {reinterpret_cast<const char*>(file.data()) + at + 4, length - 2}});
    at += 2 + length;
  }
  return segments;
}

// The ICC profile, which may be spread over several numbered segments. It is empty if there is none.
inline std::string profile_of(const std::vector<Segment>& segments) {
  constexpr std::string_view kLabel("ICC_PROFILE\0", 12);  // the part's number and the count of parts follow
  std::map<uint8_t, std::string_view> parts;
  for (const auto& [marker, body] : segments) {
    if (marker == kStartOfScan) break;
    if (marker == kApp2 && body.starts_with(kLabel) && body.size() > kLabel.size() + 2) {
      parts[body[kLabel.size()]] = body.substr(kLabel.size() + 2);
    }
  }
  std::string profile;
  for (const auto& [number, part] : parts) profile += part;
  return profile;
}

// Whether the scans bring the last bit of each coefficient of each component.
inline bool has_every_scan(const std::vector<Segment>& segments) {
  std::map<char, std::bitset<64>> brought;  // by component
  bool is_progressive = false;
  for (const auto& [marker, body] : segments) {
    if (marker >= 0xC0 && marker <= kProgressiveFrame) {
      is_progressive = marker == kProgressiveFrame;
      for (size_t at = 6; at < body.size(); at += 3) brought[body[at]].reset();
    } else if (marker == kStartOfScan && body.size() > 3 && !(is_progressive && body.back() & 0x0F)) {
      const size_t end = body.size() - 3;
      const int first = is_progressive ? uint8_t(body[end]) : 0, last = is_progressive ? uint8_t(body[end + 1]) : 63;
      for (size_t at = 1; at < end; at += 2) {
        for (int coefficient = first; coefficient <= std::min(last, 63); ++coefficient)
          brought[body[at]].set(coefficient);
      }
    }
  }
  return !brought.empty() && std::ranges::all_of(brought, [](const auto& component) { return component.second.all(); });
}

struct Exif {
  int orientation = 1;        // from 1 to 8, as cameras record it. Any other number means upright
  bool is_adobe_rgb = false;  // which cameras mark here, with no profile
};

// Some editors record it only there. The EXIF's own counts first.
inline int orientation_in_xmp(const std::vector<Segment>& segments) {
  for (const auto& [marker, body] : segments) {
    if (marker != kApp1 || !body.starts_with("http://ns.adobe.com/xap/1.0/")) continue;
    for (const std::string_view label : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
      const size_t at = body.find(label);
      if (at != body.npos && at + label.size() < body.size()) return body[at + label.size()] - '0';
    }
  }
  return 1;
}

// libexif could search the file itself, but gives up at a segment that it does not expect, such as a comment.
inline Exif exif_of(const std::vector<Segment>& segments) {
  const auto is_exif = [](const Segment& own) {
    return own.marker == kApp1 && own.body.starts_with(std::string_view("Exif\0\0", 6));
  };
  const auto segment = std::ranges::find_if(segments, is_exif);
  Exif exif{orientation_in_xmp(segments)};
  if (segment == segments.end()) return exif;
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(segment->body.data()), segment->body.size()),
      exif_data_unref);
  if (!data) return exif;
  const ExifEntry* turn = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (turn && turn->format == EXIF_FORMAT_SHORT && turn->size >= 2) {
    exif.orientation = exif_get_short(turn->data, exif_data_get_byte_order(data.get()));
  }
  const ExifEntry* rules =
      exif_content_get_entry(data->ifd[EXIF_IFD_INTEROPERABILITY], EXIF_TAG_INTEROPERABILITY_INDEX);
  exif.is_adobe_rgb = rules && rules->size >= 3 && std::equal(rules->data, rules->data + 3, "R03");
  return exif;
}
