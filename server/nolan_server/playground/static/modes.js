// The modes in plain words. `against` is what a mode's second prediction is made with.

const BLIND = { title: "With NoLan", against: "without the picture" };

export const MODES = {
  floor: { ...BLIND, words: "cautious, and safe for any task" },
  plus: { ...BLIND, words: "the paper's rule, strength by word" },
  base: { ...BLIND, words: "the paper's rule, fixed strength" },
  vcd: { title: "With VCD, a rival method", against: "with a noisy picture", words: "against a noisy picture" },
  icd: { title: "With ICD, a rival method", against: "with the picture and a misleading instruction", words: "against a misleading instruction" },
  vdd: { ...BLIND, title: "With VDD, a rival method", words: "against no picture, fixed strength" },
  m3id: { ...BLIND, title: "With M3ID, a rival method", words: "stronger as the answer grows" },
};
