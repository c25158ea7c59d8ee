"""From labelled images to a model. `pipeline.train` names the stages in their order."""
