// What each view is for. A newcomer is led through the first six, in this order.

export const VIEWS = {
  clusters: {
    title: "Clusters",
    about:
      "Like images, in groups. Add your classes, select a few images of each, and press the class’s number.",
    empty: "Every image has a label.",
  },
  ask: {
    title: "Teach",
    about:
      "The images that would teach the model most. Enter accepts a proposal, and a number corrects it. Go on until the proposals are mostly right.",
    empty: "Every image has a label.",
  },
  random: {
    title: "Check",
    about:
      "Images drawn at random, with no proposals or labels shown. Labelling these narrows the estimate’s interval.",
    empty: "There is nothing left to check.",
  },
  proposals: {
    title: "Proposals",
    about:
      "What the model proposes, the surest first. Correct the wrong ones, then press A and Enter to accept the rest. You can save a model without this.",
    empty: "There are no proposals. They need labels of two classes, and images with none.",
  },
  doubtful: {
    title: "Doubtful",
    about:
      "Labels that the other images disagree with, the least likely first. R says that a label is right, and Enter takes the proposal.",
    empty: "No label is in doubt.",
  },
  labelled: {
    title: "Labelled",
    about: "Everything that has a label. When it looks right, save the model.",
    empty: "Nothing has a label yet.",
  },
  skipped: {
    title: "Skipped",
    about: "Images that you skipped. Label one, or press S to be asked about it again.",
    empty: "Nothing is skipped.",
  },
  unreadable: {
    title: "Unreadable",
    about: "Files that cannot be used. The model and the counts leave them out.",
    empty: "Every file can be read.",
  },
};

/** @type {(keyof typeof VIEWS)[]} */
export const TOUR = ["clusters", "ask", "random", "proposals", "doubtful", "labelled"];

/** The views that can be narrowed to one class. */
export const BY_CLASS = ["proposals", "doubtful", "labelled"];

/** The views whose next batch comes as soon as this one is done. */
export const IN_BATCHES = ["clusters", "ask", "random"];
