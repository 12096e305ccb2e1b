"""Text, sound and pictures like those that the models were trained on."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

TEXT = (
    "The potter fired a dozen bowls overnight. Heavy rain is expected tomorrow, so take an umbrella. "
    "Clay hardens at about 1,000 degrees, and the glaze melts soon after. How long does a kiln take to cool?"
)
PHONEMES = ["həlˈoʊ.", "ðə klˈeɪ ɪz hˈɑːɹd."]  # noqa: RUF001


def speech(rate, seconds, seed=0):
    """A quiet room, in which a voice then glides from vowel to vowel."""
    random = np.random.default_rng(seed)
    time = np.arange(round(rate * seconds)) / rate
    syllables = np.arange(0, seconds + 0.2, 0.2)
    vowels = np.array([(730, 1090, 2440), (270, 2290, 3010), (530, 1840, 2480), (570, 840, 2410)])
    formants = [np.interp(time, syllables, each) for each in random.choice(vowels, len(syllables)).T]
    pitch = np.interp(time, syllables, random.uniform(100, 160, len(syllables)))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    voice = np.zeros_like(time)
    for harmonic in range(1, 24):
        resonance = sum(1 / (1 + ((harmonic * pitch - formant) / 80) ** 2) for formant in formants)
        voice += resonance * np.sin(harmonic * phase) / harmonic**0.5
    loudness = 0.2 * np.sin(np.pi * time / 0.2) ** 2 * (time > 0.2)
    return (voice * loudness + 0.002 * random.standard_normal(len(time))).astype(np.float32)


def spectrogram(sound, window, hop):
    """Magnitudes, by frame and frequency."""
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), window)[::hop]
    return np.abs(np.fft.rfft(frames * np.hanning(window)))


def log_mel(sound):
    """Whisper's features, for 30 seconds at 16 kHz."""
    padded = np.pad(sound, (200, 480_040 - len(sound)))
    mels = np.linspace(0, 45.245, 82)  # linear up to 1 kHz, and logarithmic from there to 8
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    bands = [edges[band : band + 3] for band in range(80)]
    filters = [np.interp(np.arange(201) * 40, band, [0, 2 / (band[2] - band[0]), 0]) for band in bands]
    levels = np.log10(np.maximum(filters @ spectrogram(padded, 400, 160).T ** 2, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)


def _pixels(image, seed):
    """As a camera would see it, channels first, from -1 to 1."""
    soft = np.asarray(image.filter(ImageFilter.GaussianBlur(0.6))).transpose(2, 0, 1) / 127.5 - 1
    return (soft + 0.02 * np.random.default_rng(seed).standard_normal(soft.shape)).astype(np.float32)


def page(height, width, letters, seed=0):
    """Lines of print, `letters` pixels high."""
    image = Image.new("RGB", (width, height), "ivory")
    words, font = TEXT.split(), ImageFont.load_default(letters)
    for line, top in enumerate(range(6, height - letters, 2 * letters)):
        ImageDraw.Draw(image).text((6, top), " ".join(np.roll(words, -5 * (line + seed))), "navy", font)
    return _pixels(image, seed)


def street(height, width, seed=0):
    """A stop sign by a road."""
    image = Image.new("RGB", (width, height), "skyblue")
    draw, radius = ImageDraw.Draw(image), height // 5
    x, y = width * (1 + seed % 3) // 4, height // 3
    draw.rectangle((0, height * 2 // 3, width, height), "dimgray")
    draw.line((x, y, x, height * 5 // 6), "silver", 5)
    draw.regular_polygon((x, y, radius), 8, fill="firebrick", outline="white", width=2)
    draw.text((x, y), "STOP", "white", ImageFont.load_default(radius * 2 // 3), anchor="mm")
    return _pixels(image, seed)
