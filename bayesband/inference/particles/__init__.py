"""Sequential Monte Carlo with Hamiltonian moves, for any model with a proper prior."""

from bayesband.inference.particles.arms import PARTICLES_FOR_AN_ARM, ArmsEngine, arm_for_particles
from bayesband.inference.particles.engine import ParticleEngine, particle_count
from bayesband.inference.particles.population import Population

__all__ = ["PARTICLES_FOR_AN_ARM", "ArmsEngine", "ParticleEngine", "Population", "arm_for_particles", "particle_count"]
