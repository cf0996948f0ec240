"""Search PPO's hyperparameters with Optuna, and prune the trials that fall behind.

python examples/optuna_search.py
"""

import optuna

import ar4e


def run_search(trial_count: int = 20, **settings) -> optuna.Study:
    """Run `trial_count` trials on CartPole. `settings` override those of every trial."""
    base_settings = {"env": "CartPole-v1", "preset": "ppo", "steps": "40k", "eval_episodes": 20}

    def compute_objective(trial: optuna.Trial) -> float:
        def report_row(metrics: dict[str, float]) -> None:
            if "mean_return" in metrics:  # absent until enough episodes have ended
                trial.report(metrics["mean_return"], int(metrics["step"]))
                if trial.should_prune():
                    raise optuna.TrialPruned

        config = ar4e.Config(
            **base_settings | settings,
            learning_rate=trial.suggest_float("learning_rate", 1e-6, 1e-2, log=True),
            entropy_weight=trial.suggest_float("entropy_weight", 1e-4, 1e-1, log=True),
        )
        run = ar4e.train(config, quiet=True, callback=report_row)
        trial.set_user_attr("run", str(run.path))
        return run.summary["evaluation"]["mean_return"]

    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(compute_objective, n_trials=trial_count)
    return study


if __name__ == "__main__":
    best_trial = run_search().best_trial
    print(best_trial.params, best_trial.value, best_trial.user_attrs["run"])
