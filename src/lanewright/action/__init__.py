"""The GitHub Action in action.yml: canary what a pull request changes, and comment the verdict."""
