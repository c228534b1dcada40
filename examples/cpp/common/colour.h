// Converts pixels that have an ICC profile to sRGB with Little CMS, as symnet_fast/features/colour.py does.
#pragma once

#include <lcms2.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

class ToSrgb {
 public:
  // `channels` is 1 for grey, 3 for RGB, and 4 for CMYK with its inks inverted, as JPEG files hold them.
  // A profile that cannot be used throws std::invalid_argument, which says why.
  ToSrgb(const std::string& profile, int channels) {
    using Profile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;
    const Profile source(cmsOpenProfileFromMem(profile.data(), profile.size()), cmsCloseProfile);
    const Profile srgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
    if (!source) throw std::invalid_argument("is damaged");
    const cmsColorSpaceSignature space = cmsGetColorSpace(source.get());
    channels_ = space == cmsSigGrayData ? 1 : space == cmsSigRgbData ? 3 : space == cmsSigCmykData ? 4 : 0;
    if (channels_ != channels && !(channels == 1 && channels_ == 3)) {  // grey pixels can be read as RGB
      throw std::invalid_argument("is for another kind of pixels");
    }
    const cmsUInt32Number format = channels_ == 1 ? TYPE_GRAY_8 : channels_ == 3 ? TYPE_RGB_8 : TYPE_CMYK_8_REV;
    transform_.reset(cmsCreateTransform(source.get(), format, srgb.get(), TYPE_RGB_8, INTENT_PERCEPTUAL, 0));
    if (!transform_) throw std::invalid_argument("is damaged");
    is_needed_ = channels_ == 4 || largest_change() > 2;  // the profiles that are called sRGB differ by this much
  }

  bool is_needed() const { return is_needed_; }
  int channels() const { return channels_; }  // of the pixels that it takes

  std::vector<uint8_t> operator()(const std::vector<uint8_t>& pixels) const {
    std::vector<uint8_t> rgb(pixels.size() / channels_ * 3);
    cmsDoTransform(transform_.get(), pixels.data(), rgb.data(), rgb.size() / 3);
    return rgb;
  }

 private:
  // Among the colours whose levels are multiples of 17.
  int largest_change() const {
    std::vector<uint8_t> chart;
    for (int colour = 0; colour < 1 << (4 * channels_); ++colour) {
      for (int channel = 0; channel < channels_; ++channel) chart.push_back(17 * (colour >> (4 * channel) & 15));
    }
    const std::vector<uint8_t> rgb = (*this)(chart);
    int largest = 0;
    for (size_t i = 0; i < rgb.size(); ++i) largest = std::max(largest, std::abs(rgb[i] - chart[i * channels_ / 3]));
    return largest;
  }

  std::unique_ptr<void, decltype(&cmsDeleteTransform)> transform_{nullptr, cmsDeleteTransform};
  int channels_ = 0;
  bool is_needed_ = false;
};

inline const std::string& adobe_rgb_profile() {
  static const std::string bytes = [] {
    const cmsCIExyY white{0.3127, 0.3290, 1};
    const cmsCIExyYTRIPLE primaries{{0.64, 0.33, 1}, {0.21, 0.71, 1}, {0.15, 0.06, 1}};
    cmsToneCurve* const gamma = cmsBuildGamma(nullptr, 563.0 / 256);
    cmsToneCurve* const curves[] = {gamma, gamma, gamma};
    const cmsHPROFILE profile = cmsCreateRGBProfile(&white, &primaries, curves);
    cmsUInt32Number size = 0;
    cmsSaveProfileToMem(profile, nullptr, &size);
    std::string saved(size, '\0');
    cmsSaveProfileToMem(profile, saved.data(), &size);
    cmsCloseProfile(profile);
    cmsFreeToneCurve(gamma);
    return saved;
  }();
  return bytes;
}

// Null if the pixels are in sRGB already. Making one takes milliseconds, so each thread keeps its latest few.
inline const ToSrgb* conversion_for(const std::string& profile, int channels) {
  thread_local std::map<std::pair<std::string, int>, ToSrgb> made;
  if (profile.empty()) return nullptr;
  if (made.size() > 32) made.clear();
  const ToSrgb& conversion = made.try_emplace({profile, channels}, profile, channels).first->second;
  return conversion.is_needed() ? &conversion : nullptr;
}
