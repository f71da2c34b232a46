"""The live page that `gpurefit ui` serves. It only reads."""
